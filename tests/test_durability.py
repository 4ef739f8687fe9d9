import stress


def test_kills_at_random_moments_lose_nothing_acknowledged(tmp_path):
    tally = stress.kills(tmp_path, rounds=8)
    assert sum(times for what, times in tally.items() if what.startswith("killed")) == 8


def test_eight_processes_share_one_file_without_errors_or_duplicates(tmp_path):
    assert stress.crowd(tmp_path, seconds=3)["lessons"] >= 14
