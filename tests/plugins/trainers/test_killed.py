import pytest

import evoarch


@pytest.mark.slow
@pytest.mark.parametrize("library", ["lightning", "transformers"])
def test_a_search_that_is_killed_at_random_has_the_same_rows(needs, run_script, get_rows, library):
    needs(library)
    assert int(run_script("killed_search.py", library, "0").split()[-1]) >= 3
    expected, result = evoarch.result("undisturbed"), evoarch.result("interrupted")
    assert {"complete", "stopped"} == set(expected.history["trial_state"])
    assert get_rows(result) == get_rows(expected)
    for directory in ("checkpoints", "model"):
        names = [
            sorted(x.name for x in r.best_folder.glob(f"{directory}/*")) for r in (result, expected)
        ]
        assert names[0] == names[1]
