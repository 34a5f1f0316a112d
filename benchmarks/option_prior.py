"""Fits the options' prior to the builds that option_screen.py has logged, and writes its file.

An effect on one program and target is the sum of four parts: one common to all, one for the family
of targets, one for the program, and one for the pair. Each option's variances are fitted too. The
prior for a new program is the first two parts, and its spread takes in the last two.
"""

import json

import c_programs
import numpy as np
import option_builds
import scipy.linalg

from es.files import write_atomically
from es.policy import option_prior
from es.policy.option import target_family
from es.policy.options import OPTIONS

FAMILIES = ["x86", "aarch64", "arm", "thumb1", "riscv", "wasm", "other"]
SHARES = np.array([1.0, 0.5, 0.4, 0.5])  # Each part's usual variance, against the common part's.


def family_of(target: str) -> str:
    return target_family(c_programs.target_flags(target)[0].removeprefix("--target="))


def fit(records: list[dict], rounds: int = 10) -> dict[str, dict[str, list[float]]]:
    """Each record is a build beside its `centre`, which differs from it in a few options."""
    records = [r for r in records if r["size"] and r.get("centre")]
    named = [[_columns(r["options"]), _columns(r["centre"]["options"])] for r in records]
    tabled = {f"{o.name}={v}" for o in OPTIONS.values() if not o.consent for v in o.values}
    columns = sorted(tabled.union(*(own ^ centre for own, centre in named)) - {"level=Oz"})
    design = np.array(
        [[(c in own) - (c in centre) for c in columns] for own, centre in named], float
    )
    sizes = 100 * np.log([r["size"] / r["centre"]["size"] for r in records])
    labels = [
        np.zeros(len(records)),
        np.array([family_of(r["target"]) for r in records]),
        np.array([r["program"] for r in records]),
        np.array([f"{r['program']} {r['target']}" for r in records]),
    ]
    groups = [[np.flatnonzero(label == each) for each in np.unique(label)] for label in labels]
    # Large effects are the ones that fail to add up, and an unchanged size is nearly exact.
    noise = np.where(sizes == 0, 0.015, 0.05) ** 2 + (0.15 * sizes) ** 2
    # Some programs respond more strongly to every option, such as one that is a single function.
    strength = np.ones(len(records))
    for rows in groups[2]:
        strength[rows] = np.clip(np.abs(sizes[rows]).mean() / np.abs(sizes).mean(), 0.7, 3)
    sizes, noise = sizes / strength, noise / strength**2
    variances = np.outer(SHARES, np.full(len(columns), 0.2**2))
    for _ in range(rounds):
        inverse = _inverse(design, groups, variances, noise)
        weights = inverse @ sizes
        variances = _refitted(design, groups, variances, inverse, weights)
    inverse = _inverse(design, groups, variances, noise)
    fitted = {}
    for family in FAMILIES:
        cross = design * (variances[0] + np.outer(labels[1] == family, variances[1]))
        means = cross.T @ (inverse @ sizes)
        spreads = np.sqrt(variances.sum(axis=0) - (cross * (inverse @ cross)).sum(axis=0))
        fitted[family] = {
            column: [round(mean, 2) + 0.0, round(max(spread, 0.01), 2)]
            for column, mean, spread in zip(columns, means.tolist(), spreads.tolist(), strict=True)
            if _is_for(column, family)
        }
    return fitted


def _columns(options: dict[str, str]) -> set[str]:
    return {f"{name}={value}" for name, value in options.items()}


def _inverse(design, groups, variances, noise):
    """The inverse of the trials' covariance."""
    kernel = np.diag(noise)
    for part, variance in zip(groups, variances, strict=True):
        for rows in part:
            kernel[np.ix_(rows, rows)] += (design[rows] * variance) @ design[rows].T
    lower, _ = scipy.linalg.lapack.dpotri(np.linalg.cholesky(kernel), lower=True)
    return np.tril(lower) + np.tril(lower, -1).T


def _refitted(design, groups, variances, inverse, weights):
    """MacKay's update of each variance, drawn towards the option's own scale and a common one."""
    squares, evidence = np.zeros_like(variances), np.zeros_like(variances)
    for level, part in enumerate(groups):
        for rows in part:
            block = design[rows]
            squares[level] += (variances[level] * (block.T @ weights[rows])) ** 2
            seen = (block * (inverse[np.ix_(rows, rows)] @ block)).sum(axis=0)
            evidence[level] += variances[level] * seen
    scale = ((squares / SHARES[:, None]).sum(axis=0) + 0.5 * 0.1**2) / (evidence.sum(axis=0) + 0.5)
    return (squares + 2 * np.outer(SHARES, scale)) / (evidence + 2)


def _is_for(column: str, family: str) -> bool:
    name, _, value = column.partition("=")
    option = OPTIONS.get(name)
    return bool(option and value in option.values and family in (option.targets or [family]))


def write(fitted: dict[str, dict[str, list[float]]]) -> None:
    blocks = [
        f'"{family}": {{\n' + ",\n".join(f'  "{c}": {json.dumps(e)}' for c, e in effects.items())
        for family, effects in fitted.items()
    ]
    write_atomically(option_prior.PATH, "{\n" + "\n},\n".join(blocks) + "\n}\n}\n")
    option_prior._stored.cache_clear()


if __name__ == "__main__":
    write(fit(option_builds.logged()))
