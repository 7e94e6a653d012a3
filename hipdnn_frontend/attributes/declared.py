"""A base class for each operation, made from its declaration. `declared.pyi` spells them out."""

from hipdnn_frontend.attributes.base import KINDS, declared_class

globals().update({kind.__name__: declared_class(kind) for kind in KINDS})
