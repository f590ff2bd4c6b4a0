import tracemalloc

import numpy as np
import pytest

from ensemblekit import UsageError
from ensemblekit.data.array_files import ArrayFile

ROWS = np.random.default_rng(0).normal(size=(10, 3, 2))


@pytest.mark.parametrize(
    "rows", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f4")], ids=["C", "Fortran", "big-endian"]
)
@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz"), (np.savez_compressed, "x.npz")])
def test_batches_hold_the_rows_however_they_were_saved(rows, save, name, tmp_path):
    save(tmp_path / name, rows)
    batches = list(ArrayFile(tmp_path / name).batches(4))
    assert list(map(len, batches)) == [4, 4, 2]
    np.testing.assert_array_equal(np.concatenate(batches), rows)


def test_a_large_file_is_never_in_memory(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", x=np.ones((20_000, 1000), np.uint8))
    tracemalloc.start()
    total = sum(int(batch.sum()) for batch in ArrayFile(tmp_path / "x.npz").batches(100))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (total, peak < 2_000_000) == (20_000_000, True)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("x.npy", lambda path: np.save(path, ROWS.astype(object)), "OBJECT array"),
        ("x.npy", lambda path: np.save(path, np.asfortranarray(ROWS.astype(object))), "allow_pickle"),
        ("x.npy", lambda path: (np.save(path, ROWS), path.write_bytes(path.read_bytes()[:-48])), "cannot be read"),
        ("x.npz", lambda path: np.savez(path, images=ROWS), "none of the arrays x, x_test"),
        ("x.npz", lambda path: path.write_text("a,b\n"), "not a zip file"),
    ],
)
def test_a_file_that_holds_no_plain_rows_names_the_cause(name, write, cause, tmp_path):
    write(tmp_path / name)
    with pytest.raises(UsageError, match=cause):
        list(ArrayFile(tmp_path / name).batches(4))
