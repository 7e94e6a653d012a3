"""`hipdnn tune`."""

import argparse

from hipdnn_frontend.cli.loading import Job
from hipdnn_frontend.cli.output import counted, duration, say
from hipdnn_frontend.tuning import Trial, search


def _listed(trial: Trial) -> str:
    return " ".join(f"{name}={value}" for name, value in trial.knobs.items())


def _show(trial: Trial) -> None:
    time = "failed" if trial.microseconds is None else duration(trial.microseconds)
    fault = "  " + trial.fault.partition("\n")[0] if trial.fault else ""
    say(f"{time:>10}  {_listed(trial)}{fault}", "dim" if fault else "")


def main(options: argparse.Namespace) -> int:
    job = Job(options)
    engine_id = job.engine_id()
    fixed = job.knobs(engine_id)
    tuning = search(job.lowered, engine_id, fixed, options.seconds, _show)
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
        say(f"Best: {duration(best.microseconds)}, {gain:.2f}x the default: {_listed(best)}")
    if tuning.is_stored:
        say(f"Later builds of this graph with {tuning.run.engine_name} on this device will use it.")
    else:
        say("Nothing was stored; --knob NAME=VALUE gives the same plan.", "yellow")
    return 0
