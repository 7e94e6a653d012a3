"""What is raised for a graph that breaks a rule."""


class GraphError(ValueError):
    """A graph, node or tensor is inconsistent. The message names which, and how."""


class NotSetError(GraphError):
    """Something that a node or tensor needs was never set."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphError(message)
