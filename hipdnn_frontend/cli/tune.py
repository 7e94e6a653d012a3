"""`hipdnn tune`."""

import argparse

from hipdnn_frontend.cli.loading import Job
from hipdnn_frontend.cli.output import counted, duration, say
from hipdnn_frontend.tuning import Trial, search


def _changes(trial: Trial, default: Trial) -> str:
    changed = (pair for pair in trial.knobs.items() if pair not in default.knobs.items())
    return " ".join(f"{name}={value}" for name, value in changed) or "the default"


def main(options: argparse.Namespace) -> int:
    job = Job(options)
    engine_id = job.engine_id()
    fixed = job.knobs(engine_id)
    trials: list[Trial] = []

    def show(trial: Trial) -> None:
        trials.append(trial)
        time = "failed" if trial.microseconds is None else duration(trial.microseconds)
        fault = "  " + trial.fault.partition("\n")[0] if trial.fault else ""
        say(f"{time:>10}  {_changes(trial, trials[0])}{fault}", "dim" if fault else "")

    tuning = search(job.lowered, engine_id, fixed, options.seconds, show)
    default, best = tuning.default, tuning.best
    if not (default and best and default.microseconds and best.microseconds):
        say(f"{tuning.run.engine_name} has no knobs to search for {job.title}.")
        return 0
    ending = "" if tuning.is_complete else ", when the time ran out"
    say(f"\n{job.title}: {counted(len(tuning.trials), 'trial')}{ending}.")
    if best is default:
        say(f"The default is the fastest, at {duration(best.microseconds)}.")
    else:
        gain = default.microseconds / best.microseconds
        time = duration(best.microseconds)
        say(f"Best: {time}, {gain:.2f}x as fast as the default: {_changes(best, default)}")
    if tuning.is_stored:
        say(f"Later builds of this graph with {tuning.run.engine_name} on this device will use it.")
    elif best is not default:
        say("Nothing was stored; --knob NAME=VALUE gives the same plan.", "yellow")
    return 0
