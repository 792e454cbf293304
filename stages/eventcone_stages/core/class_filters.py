"""The names by which a filter selects objects: a class, a subclass, or CLASS/SUBCLASS."""


def get_subclass_filter(label: str, subclass: str) -> str:
    """Return the shortest name that selects only `subclass` of the class `label`; the class if `subclass` is empty.

    >>> get_subclass_filter("truck", "bus"), get_subclass_filter("truck", "truck"), get_subclass_filter("truck", "")
    ('bus', 'truck/truck', 'truck')
    """
    return f"{label}/{subclass}" if subclass and subclass == label else subclass or label


def get_filter_names(label: str, subclass: str) -> set[str]:
    """Return every name that selects an object of the class `label` and of `subclass`, which is empty if undecided."""
    return {label, subclass, f"{label}/{subclass}"} if subclass else {label}
