from phased.workload.live.budget import TimerBudget


def test_one_process_at_a_time_has_a_turn():
    budget = TimerBudget(now=0)
    assert budget.take(1, now=100, urgent=False)
    assert (budget.take(1, 101, urgent=False), budget.take(2, 101, urgent=True)) == (True, False)
    assert (budget.is_over(104.9), budget.is_over(105)) == (False, True)
    budget.end(now=102)
    assert (budget.take(1, 103, urgent=False), budget.take(2, 103, urgent=True)) == (False, True)


def test_a_few_turns_come_at_once_and_then_a_tenth_of_the_time():
    budget, held = TimerBudget(now=0), []
    for now in range(5000):
        if budget.holder and budget.is_over(now):
            budget.end(now)
        held.append(budget.take(1, now, urgent=True))
    assert all(held[:25])
    assert 0.095 < sum(held[1000:]) / 4000 < 0.105
