from tests.support.walkthrough import walk_through


def test_a_batch_survives_an_outage_and_a_kill_and_is_retried_reviewed_and_undone(tmp_path):
    walk_through(tmp_path / "data", 40, workers=4, patience_s=60)
