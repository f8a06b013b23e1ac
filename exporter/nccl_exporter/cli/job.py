"""`nccl-exporter job ID`: why a job is slow or stuck, from any node's exporter."""

import argparse
import json
import time
from urllib.parse import urlencode

from nccl_exporter.cli import flags
from nccl_exporter.errors import EXIT_NOTHING_MEASURED, UsageError, UserError
from nccl_exporter.fleet import job_printing
from nccl_exporter.fleet.job_report import JobReport
from nccl_exporter.model.jobs import parse_job_name
from nccl_exporter.system.client import Client

_ANSWER_SECONDS = 90.0


def configure(parser: argparse.ArgumentParser) -> None:
    names = "a Slurm job's number, or NAMESPACE/NAME of a pod or of the workload that owns it"
    parser.add_argument("id", type=flags.parsed_by(parse_job_name), metavar="ID", help=names)
    parser.add_argument("--format", choices=("table", "json"), default="table")
    flags.add_client(parser)


def run(args: argparse.Namespace) -> int:
    try:
        report = _read(Client(args), args.id)
    except UserError as error:
        # Status 1 would tell a script that something was found.
        if not isinstance(error, UsageError):
            error.exit_status = EXIT_NOTHING_MEASURED
        raise
    if args.format == "json":
        print(json.dumps(job_printing.as_json(report), indent=2))
    else:
        print(job_printing.as_text(report, time.time()))
    return report.exit_status


def _read(client: Client, name: str) -> JobReport:
    document = client.request("GET", f"/api/v1/job?{urlencode({'id': name})}", _ANSWER_SECONDS)
    try:
        return job_printing.from_json(document)
    except ValueError:
        raise UserError("the server's answer is not a job's report") from None
