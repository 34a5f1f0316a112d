"""Letting the script beside a policy from es_shrink check each command for es_cc."""

import os

from es.ship.launcher.own_process import LauncherFlags, become, es_cc_again

CHECKS_FOLDER = "checks"  # For a policy that no ship folder can carry.
_VIA, _POLICY = "ES_SHIP_VIA", "policy.json"


def script_beside(options: LauncherFlags) -> str | None:
    """The script that es_shrink wrote with the policy, unless it has checked this command."""
    if _VIA in os.environ or options.source or options.policy in ("compiler", "pretrained"):
        return None
    path = os.path.abspath(os.path.expanduser(options.policy))
    if os.path.isdir(path):
        path = os.path.join(path, _POLICY)
    if os.path.basename(path) != _POLICY:
        return None
    for name in (CHECKS_FOLDER, "ship"):
        folder = os.path.join(os.path.dirname(path), name)
        try:
            with open(os.path.join(folder, "result.sh"), "rb") as file:
                if b"\ntuned_link=''" not in file.read():  # A folder from a corpus has no link.
                    return os.path.join(folder, "cc")
        except OSError:
            continue
    return None


def run_guarded(script: str, options: LauncherFlags, words: list[str]) -> int:
    """The script calls es_cc again for each compile and link that passes its checks.

    It compiles an unedited source itself, if it was written for this very policy.
    """
    within = ["--within_ccache"] if options.within_ccache else []
    os.environ[_VIA] = "\n".join([*es_cc_again(options), *within])
    os.environ[f"{_VIA}_POLICY"] = _digest_beside(script, options)
    return become(["/bin/sh", script, *words])


def _digest_beside(script: str, options: LauncherFlags) -> str:
    """Empty if es_cc has more to do than to apply that policy, as it has under ccache."""
    if options.allocation_policy or "CCACHE_DISABLE" in os.environ:
        return ""
    from es.ship.digest import policy_digest

    try:
        with open(os.path.join(os.path.dirname(os.path.dirname(script)), _POLICY), "rb") as file:
            return policy_digest(file.read(), options.all_levels)
    except OSError:
        return ""  # The full reader says what is wrong.
