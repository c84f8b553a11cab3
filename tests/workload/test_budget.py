from phased.workload.live.budget import Turns


def test_one_process_at_a_time_has_a_turn_and_all_rest_after_it():
    turns = Turns(allowed=True)
    assert turns.take(1, now=100)
    assert (turns.take(1, now=101), turns.take(2, now=101)) == (True, False)
    assert (turns.is_over(104.9), turns.is_over(105)) == (False, True)
    turns.end(now=102)
    assert (turns.take(1, now=117.9), turns.take(2, now=118)) == (False, True)


def test_without_the_right_there_is_no_turn():
    assert not Turns(allowed=False).take(1, now=100)
