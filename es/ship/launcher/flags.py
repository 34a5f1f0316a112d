"""The flags of es_cc itself."""


class LauncherFlags:
    """What the user wrote between es_cc and the compiler. A dataclass would slow every start."""

    policy = "pretrained"
    allocation_policy = ""
    all_levels = False
    source = ""
    record = ""
    within_ccache = False  # Set by an es_cc further out, which has warned and mends the depfile.
