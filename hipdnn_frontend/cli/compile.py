"""`hipdnn compile`."""

import argparse

from hipdnn_backend.descriptors import LAST_RESORT
from hipdnn_frontend.cli.loading import Job
from hipdnn_frontend.cli.output import byte_size, say, write_file
from hipdnn_frontend.errors import FrontendError


def main(options: argparse.Namespace) -> int:
    job = Job(options)
    run = job.compile()
    if run.engine_name == LAST_RESORT and options.engine is None:
        raise FrontendError(
            f"only {LAST_RESORT} would run this graph on {job.device.target.arch}, and its plan "
            "holds no kernels; name it with --engine to save that anyway"
        )
    try:
        content = run.to_binary()
    except FrontendError as error:
        raise FrontendError(f"the plan of {run.engine_name} cannot be saved: {error}") from None
    write_file(options.output, content)
    say(
        f"Wrote {options.output} ({byte_size(len(content))}): {job.title} with {run.engine_name} "
        f"for {job.device.target.arch}, workspace {byte_size(run.workspace_size)}."
    )
    return 0
