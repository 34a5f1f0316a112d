"""Small data sets whose sources lie where a fetch would leave them, so that no mirror is needed."""

from es.corpus import datasets

_SOURCES = {
    "sum.c": """
        int square(int);
        static int step(int x) { return x % 3 ? square(x) : x; }
        int sum(int n) { int s = 0; while (n--) s += step(n); return s; }""",
    "square.c": "int square(int x) { return x * x; }",
    "lone.c": "int sum(int n) { int s = 1; while (n--) s = 3 * s % 1001; return s; }",
    "driver.c": """
        void note(unsigned); void require(int); unsigned draw(unsigned); int sum(int);
        void exercise(void) { int s = sum(draw(99)); require(s >= 0); note(s); }""",
}


def install_programs(cache, monkeypatch):
    """Adds the runnable data sets `sums` and `powers`, which become the split runnable-test."""
    monkeypatch.setenv("ES_INLINER_CACHE", str(cache))
    folder = cache / "datasets/packages/arithmetic"
    folder.mkdir(parents=True)
    for name, text in _SOURCES.items():
        (folder / name).write_text(text)
    for name, sources in (("sums", ["sum.c", "square.c"]), ("powers", ["lone.c"])):
        row = {"package": "arithmetic", "flags": "", "sources": sources, "rounds": 50}
        monkeypatch.setitem(datasets.RUNNABLE, name, {**row, "driver": str(folder / "driver.c")})
    monkeypatch.setitem(datasets.SPLITS, "runnable-test", ["sums", "powers"])
