"""hipDNN's Python API. Importing it loads no plugin and starts no GPU runtime."""

from hipdnn_frontend.hipdnn_frontend_python import *  # noqa: F403
from hipdnn_frontend.hipdnn_frontend_python import __all__ as __all__
from hipdnn_frontend.hipdnn_frontend_python import __version__ as __version__
from hipdnn_frontend.hipdnn_frontend_python import _get_data_ptr as _get_data_ptr
