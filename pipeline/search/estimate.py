"""How long the rest of a sweep will take. Importing this loads no PyTorch or Optuna."""

import statistics

from .records import Sweep
from .tuning_policy import tuning_turns

# The share of its budget that a drawn trial trains for, on average. `pause` keeps to it.
SHARE_TRAINED = {"none": 1.0, "asha": 0.6, "strict": 0.4, "pause": 0.25}
SECONDS_BETWEEN_JOBS = 1.0


def drawn_trainings(drawn: int, pruning: str = "pause") -> float:
    """Return the whole trainings that so many drawn trials come to, with one that is finished."""
    return min(drawn, 1 + SHARE_TRAINED[pruning] * (drawn - 1))


def seconds_left(sweep: Sweep) -> float | None:
    """Estimate the time until a sweep ends, or return None if nothing has been timed yet.

    A trial's own speed is used once it has a score. Until then, the sweep's timings stand in.
    """
    if (timings := sweep.timings) is None:
        return None
    trials, space, target = sweep.trials, sweep.record.space, sweep.record.target
    known = min(timings.known, target)
    measured = [trial.whole_seconds for trial in trials if trial.whole_seconds]
    drawn = [trial.whole_seconds for trial in trials[known:] if trial.whole_seconds]
    if not (sample := [*drawn, *timings.drawn] or measured):
        return None
    typical = statistics.fmean(sample)
    done = [sweep.running.get(trial.number, trial.episodes) / trial.budget for trial in trials]
    jobs = []  # the seconds of each piece of work that one worker must do
    for number in range(known):
        trial = trials[number] if number < len(trials) else None
        if not trial or trial.state == "unfinished":
            whole = trial.whole_seconds if trial else 0
            whole = whole or timings.trainings.get(number, typical)
            tuning = 0 if trial and trial.history else timings.tunings.get(number, 0)
            jobs.append(tuning + whole * (1 - done[number] if trial else 1))
    if timings.new_tuning:
        turns = (
            n for n in tuning_turns(known, target) if n >= len(trials) or not trials[n].history
        )
        jobs += [timings.new_tuning for _ in turns]
    if space.pruning == "pause":
        trainings = max(0.0, drawn_trainings(target - known) - sum(done[known:]))
    else:
        ended = [trial.progress for trial in trials[known:] if trial.state != "unfinished"]
        share = (sum(ended) + SHARE_TRAINED[space.pruning]) / (len(ended) + 1)
        going = (1 - done[t.number] for t in trials[known:] if t.state == "unfinished")
        trainings = sum(going) + share * (target - max(known, len(trials)))
    # No trial can stop before its first score.
    shares = [done[t.number] for t in trials[known:] if t.state == "unfinished"] + [0] * (
        target - max(known, len(trials))
    )
    trainings = max(trainings, sum(max(0, timings.least_share - share) for share in shares))
    total = sum(jobs) + trainings * typical + SECONDS_BETWEEN_JOBS * sweep.remaining
    if not trials:
        total += timings.encoding
    # The workers do not all end together, and no trial is shared between them.
    longest, workers = max([*jobs, min(1, trainings) * typical]), timings.workers
    return max(longest, total / workers + longest / 2 * (1 - 1 / workers))
