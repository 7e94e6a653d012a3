"""`hipdnn compile`."""

import argparse

from hipdnn_frontend.cli.loading import Job
from hipdnn_frontend.cli.output import byte_size, say, write_file
from hipdnn_frontend.errors import FrontendError


def main(options: argparse.Namespace) -> int:
    job = Job(options)
    run = job.compile()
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
