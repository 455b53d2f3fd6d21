"""Runs one job with Hydra's callbacks, logging and environment, as any Hydra application does."""

import sys

from hydra.types import RunMode

from evoarch import options
from evoarch.api import run_job
from evoarch.cli.composition import Composition
from evoarch.cli.hydra_adapter import override_environment
from evoarch.cli.interpolation import resolve_settings, to_config_value
from evoarch.config.settings import resolve_job
from evoarch.storage.lock import validate_output_directory
from evoarch.storage.output_paths import resolve_output_directory


def run_single_job(composition: Composition) -> None:
    """Run the job, print its result, and write a report if a `report.*` key is set."""
    config = composition.config
    with override_environment(config.hydra.job.env_set):
        job = resolve_job(resolve_settings(config))
    if report_settings := composition.report_settings:
        from evoarch.report.options import ReportOptions

        report_options = options.create_instance(ReportOptions, report_settings, "report")
    directory = resolve_output_directory(job)
    validate_output_directory(directory)

    config.hydra.mode = RunMode.RUN
    config.output = config.hydra.run.dir = to_config_value(directory)
    result = composition.application.run_job(
        composition.config_name, config, lambda _: run_job(job, directory)
    )
    if result.error:
        raise result.error
    # The user's function may have closed the standard output.
    print(result.value, file=sys.stderr if sys.stdout.closed else sys.stdout)
    if report_settings:
        from evoarch.report.builder import build_report

        build_report([directory], None, report_options, composition.plugins)
