import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import programs
from tuppence.gate import limits

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

OUR_VARIABLES = ("TUPPENCE_", "LLM_", "GOAGENT_", "OTEL_", "TEMPORAL_")
CLOUD_VARIABLES = (
    *("AZURE_", "IDENTITY_", "IMDS_", "MSI_", "OPENAI_API_VERSION", "ANTHROPIC_FOUNDRY_"),
    *("AWS_", "ANTHROPIC_BEDROCK_", "ANTHROPIC_AWS_"),
    *("GOOGLE_", "GCLOUD_", "GCE_", "CLOUDSDK_", "CLOUD_ML_", "ANTHROPIC_VERTEX_"),
)
# Left alone, the clouds' libraries look for credentials in the developer's files and at metadata addresses.
NO_DISCOVERY = {
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "CLOUDSDK_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
}
os.environ.update(NO_DISCOVERY)  # google-auth reads its variable when it is imported

# These run on both databases, so that the store's statements are proven on each.
ON_BOTH = (
    "tests/store/test_store.py",
    "tests/store/test_spend.py",
    "tests/store/test_buffered_accounts.py",
    "tests/feedback/test_pruning.py",
    "tests/gate/test_budgets.py",
    "tests/gate/test_budget_entries.py",
    "tests/gate/test_routing.py",
    "tests/gate/test_prompt_caching.py::test_separate_runs",
    "tests/engine/test_approvals.py",
    "tests/engine/test_conversations.py",
    "tests/engine/test_rerunning.py",
    "tests/batch/test_batch.py",
    "tests/tracing/test_charging.py",
    "tests/tracing/test_reading.py",
    "tests/tracing/test_export.py::test_a_run_exported_to_its_own_database",
    "tests/server/test_service.py",
    "tests/server/test_sign_in.py::test_a_browser",
    "tests/server/dashboard/test_activity.py",
    "tests/server/dashboard/test_app_pages.py",
    "tests/server/dashboard/test_figures.py::test_refused",
    "tests/server/dashboard/test_figures.py::test_pruning",
    "tests/server/dashboard/test_pages.py",
    "tests/server/dashboard/test_gateway_calls.py::test_refused",
    "tests/server/dashboard/test_gateway_calls.py::test_the_list",
    "tests/server/dashboard/test_same_figures.py::test_a_customer",
    "tests/server/dashboard/test_same_figures.py::test_a_student",
    "tests/server/dashboard/test_same_figures.py::test_two_evals",
    "tests/cli/test_costs.py::test_bad_arguments",
    "tests/cli/test_estimate.py",
    "tests/costs/test_savings.py::test_the_levers_add_up",
    "tests/costs/test_savings.py::test_filters",
    "tests/costs/test_savings.py::test_each_kind",
    "tests/costs/test_dry_run.py::test_rows_that_are_done",
    "tests/optimize/study/test_replays.py::test_history_is_replayed",
    "tests/optimize/study/test_study.py::test_a_budget_stop",
    "tests/optimize/study/test_traced.py",
    "tests/optimize/study/test_gateway.py::test_a_failed_call",
    "tests/optimize/study/test_gateway.py::test_calls_that_no_model",
    "tests/evaluate/test_stored.py",
)
NOT_ON_BOTH = ("test_rare_rows_are_found_by_their_own_index",)  # it reads SQLite's query plans

# `--quick` leaves these out, and every test on PostgreSQL.
NOT_QUICK = (
    # They need a download, a server program or a browser.
    "tests/cluster/",
    "tests/gate/student/test_runs.py",
    "tests/server/gateway/test_student.py",
    "tests/released/test_desk.py",
    "tests/optimize/study/test_moves.py::test_a_student",
    "tests/providers/test_local.py",
    "tests/providers/test_ollama.py",
    "tests/server/gateway/test_clients.py",
    "tests/server/gateway/test_real_models.py",
    "tests/store/test_overlap.py",
    "tests/store/test_postgres.py",
    "tests/test_install.py",
    "tests/test_container.py",
    "tests/store/test_backups.py",
    "tests/test_tutorial.py",
    # They start many processes, wait on real clocks, or work through very many or very large inputs.
    "tests/cli/test_exec.py",
    "tests/test_fuzzing.py",
    "tests/server/test_memory.py",
    "tests/engine/test_endurance.py",
    "tests/files/",
    "tests/optimize/study/test_gateway.py",
    "tests/agents/test_mcp.py",
    "tests/agents/test_structured.py::test_any_object",
    "tests/batch/test_batch.py::test_500_rows",
    "tests/batch/test_reuse.py",
    "tests/cli/",
    "tests/costs/test_dry_run.py",
    "tests/costs/test_estimate.py::test_no_random_run",
    "tests/costs/test_estimate.py::test_the_random_runs",
    "tests/costs/test_savings_benchmark.py",
    "tests/costs/test_unsettled.py",
    "tests/engine/test_attempts.py::test_a_stream_that_stalls",
    "tests/engine/test_attempts.py::test_a_timeout_stands",
    "tests/engine/test_attempts.py::test_both_waits",
    "tests/engine/test_bills.py",
    "tests/engine/test_notify.py",
    "tests/engine/test_resuming.py::test_a_journal_cut",
    "tests/engine/test_steps.py::test_ten_thousand",
    "tests/evaluate/test_noise.py",
    "tests/evaluate/test_stored.py",
    "tests/evaluate/test_student.py",
    "tests/examples/",
    "tests/feedback/test_export.py::test_memory",
    "tests/gate/test_budgets.py::test_four_processes",
    "tests/gate/test_budgets.py::test_no_graph",
    "tests/gate/test_budget_processes.py",
    "tests/gate/test_cache.py::test_a_duplicate_waits",
    "tests/gate/test_limits.py",
    "tests/gate/test_store_trouble.py",
    "tests/gate/student/test_promise.py",
    "tests/jobs/test_any_workflow.py",
    "tests/jobs/test_batches.py",
    "tests/jobs/test_submitting.py",
    "tests/optimize/study/",
    "tests/optimize/test_fitting.py",
    "tests/providers/test_connections.py",
    "tests/providers/test_transport.py",
    "tests/server/dashboard/",
    "tests/server/test_reloading.py",
    "tests/server/gateway/test_bounds.py",
    "tests/server/gateway/test_faults.py",
    "tests/server/gateway/test_processes.py",
    "tests/server/gateway/test_providers.py",
    "tests/server/gateway/test_translation.py",
    "tests/server/test_bodies.py",
    "tests/server/test_openapi.py::test_no_request_gives",
    "tests/server/test_monitoring.py",
    "tests/server/test_overload.py",
    "tests/server/test_chat_agents.py",
    "tests/server/test_reviews.py",
    "tests/server/test_service.py",
    "tests/server/test_sign_in.py",
    "tests/server/test_traces.py",
    "tests/store/test_copying.py",
    "tests/store/test_erasure.py",
    "tests/store/test_sqlite.py",
    "tests/test_limits.py",
    "tests/tracing/test_charging.py",
    "tests/tracing/test_clients.py",
    "tests/tracing/test_clouds.py",
    "tests/tracing/test_export.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="Leave out the slow tests and those that need programs."
    )
    parser.addoption("--postgres", action="store_true", help="Give every test its store in PostgreSQL.")


def pytest_configure(config):
    """So that a test which is missing from NOT_QUICK fails, even on a machine that has what it needs."""
    if config.getoption("--quick"):
        empty = tempfile.TemporaryDirectory()
        config.add_cleanup(empty.cleanup)
        os.environ.update(XDG_CACHE_HOME=empty.name, HF_HOME=empty.name, HF_HUB_OFFLINE="1")
        programs.forbidden = True


def pytest_ignore_collect(collection_path, config):
    name = Path(os.path.relpath(collection_path, config.rootpath)).as_posix()
    return (config.getoption("--quick") and f"{name}/".startswith(NOT_QUICK)) or None


def pytest_collection_modifyitems(config, items):
    def is_quick(test):
        database = test.callspec.params.get("database") if hasattr(test, "callspec") else None
        return database != "postgres" and not test.nodeid.startswith(NOT_QUICK)

    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[test for test in items if not is_quick(test)])
        items[:] = filter(is_quick, items)


def pytest_generate_tests(metafunc):
    """A test has a SQLite store, unless it is in ON_BOTH or its `databases` mark lists other kinds."""
    test = metafunc.definition
    on_both = test.nodeid.startswith(ON_BOTH) and test.name not in NOT_ON_BOTH
    if mark := test.get_closest_marker("databases"):
        metafunc.parametrize("database", mark.args)
    elif on_both and not metafunc.config.getoption("--postgres"):
        metafunc.parametrize("database", ["sqlite", "postgres"])


@pytest.fixture
def database(request):
    return "postgres" if request.config.getoption("--postgres") else "sqlite"


@pytest.fixture
def repeatable_students(monkeypatch):
    from tests.support.students import make_repeatable

    make_repeatable(monkeypatch)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(autouse=True)
def db(database, request, tmp_path, monkeypatch):
    """Each test has its own default store, and none of the developer's keys or settings."""
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith((*OUR_VARIABLES, *CLOUD_VARIABLES)):
            monkeypatch.delenv(name)
    for name, value in NO_DISCOVERY.items():
        monkeypatch.setenv(name, value)
    location = str(tmp_path / "store.db")
    if database == "postgres":
        location = request.getfixturevalue("postgres").new_store()
    monkeypatch.setenv("TUPPENCE_DB", location)
    monkeypatch.setattr(limits, "_limiters", {})
    return location
