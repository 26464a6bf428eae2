"""A run on a cluster gives the same results as a local run."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import consensio
from consensio import InputError
from consensio.cluster import client as client_module
from consensio.core.kinds import ALL_KINDS, CONTINUOUS_KINDS
from consensio.methods import REGISTRY
from tests.factories import ROOT

distributed = pytest.importorskip("distributed")
TIMEOUT_SECONDS = 120
SAMPLERS = ("crowd-svm", "separating-width")


@pytest.fixture(scope="module")
def client():
    with ExitStack() as cleanup:
        yield client_module.connect_client("local", 2, cleanup)


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr("consensio.cluster.shuffle.LABELS_PER_PARTITION", 1000)
    monkeypatch.setattr("consensio.cluster.inputs.BYTES_PER_TASK", 1)


def simulate_labels(is_continuous=False):
    random = np.random.default_rng(1)
    item = np.repeat(np.arange(500), 6)
    rater = random.permuted(np.tile(np.arange(9), (500, 1)), axis=1)[:, :6].ravel()
    error = random.normal(size=len(item)) * (0.3 + rater / 8) + (rater < 4) * np.sin(item)
    label = random.normal(size=500)[item] + error
    label = label if is_continuous else np.digitize(label, [-0.5, 0.5])
    return pl.DataFrame({"item": item, "rater": rater, "label": label}).with_columns(
        item=pl.format("i{}", "item")
    )


def write_shards(labels, directory):
    """Shuffle the rows into three files of two formats."""
    directory = directory / "labels"
    directory.mkdir()
    labels = labels.sample(fraction=1, shuffle=True, seed=0)
    labels[::3].write_csv(directory / "a.csv")
    labels[1::3].write_parquet(directory / "b.parquet")
    labels[2::3].write_csv(directory / "c.csv")
    return directory


def assert_results_equal(actual, expected):
    assert_frame_equal(actual.items, expected.items, abs_tol=1e-4)
    assert_frame_equal(actual.raters, expected.raters, abs_tol=1e-4)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (name, kind)
        for name, method in REGISTRY.items()
        for kind in ("ordinal", "continuous")
        if method.supported_kinds == ALL_KINDS
        or (method.supported_kinds == CONTINUOUS_KINDS) == (kind != "ordinal")
    ],
)
def test_every_method_matches_local_run(name, kind, client, tmp_path):
    directory = write_shards(simulate_labels(kind == "continuous"), tmp_path)
    limits = {"max_iter": 4} if "max_iter" in REGISTRY[name].get_parameter_specs() else {}
    expected, actual = (
        consensio.aggregate(directory, kind, name, set=limits, cluster=cluster)
        for cluster in (None, client)
    )
    if name in SAMPLERS:
        assert (expected.items["label"] == actual.items["label"]).mean() > 0.9
    else:
        assert_results_equal(actual, expected)


def test_preprocessing_matches_local_run(client, tmp_path):
    row = pl.int_range(pl.len())
    words = pl.col("label").replace_strict({0: "low", 1: "mid", 2: "high"})
    first = simulate_labels().with_columns(
        item=pl.col("item").str.slice(1),
        rater=pl.when(row % 97 > 0).then("rater"),
        label=pl.when(row % 7 == 0).then(words.str.to_uppercase()).when(row % 50 > 0).then(words),
        target=pl.lit("size"),
        text=pl.format("about {}", "item"),
    )
    second = first[:700].with_columns(target=pl.lit("odd"), label=pl.format("{}x", row % 5 // 4))
    repeats = first[:300].drop_nulls().with_columns(label=pl.lit("mid"))
    directory = write_shards(pl.concat([first, second, repeats]), tmp_path)
    gold = pl.DataFrame({"item": [3, 499, 7777], "target": "size", "label": ["low", "huge", "low"]})
    options = {"gold": gold, "keep": "text", "exclude_rater": [8], "method": "dawid-skene"}
    expected, actual = (
        consensio.aggregate(directory, cluster=cluster, **options) for cluster in (None, client)
    )
    assert_results_equal(actual, expected)
    assert_frame_equal(actual.probabilities, expected.probabilities, abs_tol=1e-4)
    assert sorted(actual.summary.splitlines()) == sorted(expected.summary.splitlines())


@pytest.mark.parametrize("question", ["Second", "third"])
def test_question_selection_matches_local_run(question, client, tmp_path):
    labels = simulate_labels().with_columns(target=pl.lit("first"))
    labels = pl.concat([labels, labels[:60].with_columns(target=pl.lit("second"))])
    directory = write_shards(labels, tmp_path)
    actual = get_result_or_error(directory, client, question=question)
    assert actual == get_result_or_error(directory, None, question=question)
    assert isinstance(actual, str) == (question == "third")


def test_next_and_report_raise(client, write, tmp_path):
    result = consensio.aggregate(write("item,rater,label\n1,a,x\n"), cluster=client)
    with pytest.raises(InputError, match="next"):
        result.next(1)
    with pytest.raises(InputError, match="report"):
        result.report(tmp_path / "report.html")


@pytest.fixture
def configured_credentials(client):
    from dask import config

    values = client.security.get_tls_config_for_role("client")
    tls = {"ca-file": values["ca_file"], "client.cert": values["cert"], "client.key": values["key"]}
    with config.set({f"distributed.comm.tls.{name}": value for name, value in tls.items()}):
        yield


def test_tls_address_without_credentials_raises(client, write):
    with pytest.raises(InputError, match=r"distributed\.comm\.tls"):
        consensio.aggregate(write("item,rater,label\n1,a,x\n"), cluster=client.scheduler.address)


@pytest.mark.usefixtures("configured_credentials")
def test_output_to_directory_file_and_stdout(client, tmp_path, cli):
    directory = write_shards(simulate_labels(), tmp_path)
    common = "aggregate", directory, "--method", "majority"
    expected = cli(*common).out
    clustered = *common, "--cluster", client.scheduler.address
    assert cli(*clustered).out == expected
    for name in "parts", "out.csv", "out.parquet":
        assert cli(*clustered, "-o", tmp_path / name).status == 0
    assert len(list((tmp_path / "parts").iterdir())) == 3
    assert (tmp_path / "out.csv").read_text() == expected
    for name in "parts", "out.parquet":
        assert pl.read_parquet(tmp_path / name).write_csv() == expected
    assert cli(*clustered, "-o", tmp_path / "parts").status == 2
    assert not list(tmp_path.glob(".*"))


def test_result_survives_killed_worker(client, tmp_path):
    directory = write_shards(simulate_labels(), tmp_path)
    expected, killed = consensio.aggregate(directory, cluster=client).items, []

    def kill_worker(iteration):
        if iteration.stage == "competence" and iteration.number == 3:
            keys_by_worker = client.has_what()
            killed.append(
                client.run(os.getpid)[
                    max(keys_by_worker, key=lambda name: len(keys_by_worker[name]))
                ]
            )
            os.kill(killed[0], signal.SIGKILL)

    assert consensio.aggregate(directory, cluster=client, callback=kill_worker).items.equals(
        expected
    )
    assert killed


def test_invalid_input_raises(client, write):
    files = [write("item,rater,label\n1,a,1.5\n1,b,2\n2,a,1\n2,b,oops\n")]
    with pytest.raises(InputError, match=r"'oops' \(.*labels.csv, row 5\)"):
        consensio.aggregate(files, cluster=client)
    with pytest.raises(InputError, match="only long tables"):
        consensio.aggregate(write("item,a,b\n1,x,y\n2,y,x\n", "wide.csv"), cluster=client)
    with pytest.raises(InputError, match="requires files"):
        consensio.aggregate(simulate_labels(), cluster=client)


def get_result_or_error(data, cluster, **options):
    try:
        result = consensio.aggregate(data, method="majority", cluster=cluster, **options)
    except InputError as error:
        return str(error)
    return result.items.rows(), sorted(result.summary.splitlines())


ROW, ITEM = pl.int_range(pl.len()), pl.int_range(pl.len()) // 6


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"item": pl.lit("same")}, "is 'same' in all 3,000 rows"),
        ({"item": pl.lit("same"), "rater": ROW}, "names only one item"),
        ({"item": ROW}, "just one label"),
        ({"item": ITEM, "rater": ROW % 6 + ITEM // 200 * 6}, "3 groups that never overlap"),
        ({"item": ITEM, "rater": ROW % 3, "question": ROW // 3 % 2}, "target='question'"),
    ],
)
def test_degenerate_design_matches_local_run(columns, message, client, tmp_path):
    directory = write_shards(simulate_labels().with_columns(**columns), tmp_path)
    actual = get_result_or_error(directory, client)
    assert actual == get_result_or_error(directory, None)
    assert message in str(actual)


def test_date_order_is_inferred_across_partitions(client, tmp_path):
    date = pl.when(ROW == 0).then(pl.lit("13/01/25")).when(ROW % 2 == 0).then(pl.lit("01/02/25"))
    labels = simulate_labels().with_columns(rater=ROW % 3, date=date.otherwise(pl.lit("02/01/25")))
    directory = write_shards(labels, tmp_path)
    actual = get_result_or_error(directory, client, repeats="last")
    assert actual == get_result_or_error(directory, None, repeats="last")
    assert len(actual[0]) == 500


def test_error_cites_first_row_and_counts_the_others(client, write):
    path = write("item,rater,label\n1,a,x\n1,b,NA\n2,a,NA\n2,b,NA\n")
    message = get_result_or_error(path, client)
    assert message.count("row 3") == 1
    assert "2 more rows" in message


def test_unreachable_scheduler_raises(write, monkeypatch):
    path = write("item,rater,label\n1,a,x\n")
    monkeypatch.setattr(client_module, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach"):
            consensio.aggregate(path, cluster=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize("package", ["distributed", "cryptography"])
def test_missing_package_error_lists_cluster_requirements(package, write, monkeypatch):
    monkeypatch.setattr(client_module, "find_spec", lambda name: None if name == package else name)
    with pytest.raises(InputError) as error:
        consensio.aggregate(write("item,rater,label\n1,a,x\n"), cluster="local")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = shlex.split(str(error.value).partition("pip install ")[2])
    assert requirements == project["optional-dependencies"]["cluster"]


def call_with_timeout(function):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function).result(TIMEOUT_SECONDS)
    finally:
        pool.shutdown(wait=False)  # Closing the client cancels a call that has timed out.


@pytest.mark.parametrize("block_count", [1, 3, 9])
@pytest.mark.parametrize(
    "byte_count", [1, 1000, 99_000, 101_000, 120_000, 300_000, 400_000, 990_000, 1_100_000, 12**7]
)
def test_each_pass_receives_its_own_parameters(byte_count, block_count, client):
    from consensio.cluster.executor import DaskExecutor

    def run_passes():
        executor = DaskExecutor(1, client)
        state = executor.submit_values([0] * block_count)
        for value in 1, 2, 3:
            parameters = np.full(byte_count, value, np.uint8)
            state = executor.map_blocks(lambda x, y: 10 * x + int(y[-1]), state, parameters)
        return executor.collect_parts(state)

    assert call_with_timeout(run_passes) == [123] * block_count


@pytest.mark.parametrize(("rater_count", "class_count"), [(200, 5), (200, 10), (2000, 10)])
def test_large_model_matches_local_run(rater_count, class_count, client, tmp_path, monkeypatch):
    monkeypatch.setattr("consensio.cluster.shuffle.LABELS_PER_PARTITION", 5000)
    path = tmp_path / "labels.parquet"
    consensio.simulate(items=2000, per_item=5, raters=rater_count, classes=class_count, output=path)
    options = {"kind": "nominal", "method": "dawid-skene", "set": {"max_iter": 4}}
    actual = call_with_timeout(lambda: consensio.aggregate(path, cluster=client, **options))
    assert_results_equal(actual, consensio.aggregate(path, **options))


def test_local_cluster_requires_its_own_credentials(client):
    other_credentials = distributed.Security.temporary()
    other_credentials.tls_ca_file = client.security.tls_ca_file
    address = client.scheduler.address
    for security, protocol in (other_credentials, "tls"), (None, "tcp"):
        with pytest.raises(OSError, match=r"TLS|TCP|Timed out"):
            distributed.Client(
                address.replace("tls", protocol), security=security, timeout=1, set_as_default=False
            )


def test_local_cluster_listens_only_on_tls_ports(client):
    import psutil

    nannies = client.cluster.workers.values()
    addresses = [client.scheduler.address]
    addresses += [address for nanny in nannies for address in (nanny.address, nanny.worker_address)]
    processes = [psutil.Process(), *(psutil.Process(nanny.pid) for nanny in nannies)]
    sockets = [entry for process in processes for entry in process.net_connections()]
    listeners = [entry.laddr for entry in sockets if entry.status == "LISTEN"]
    assert {f"tls://{host}:{port}" for host, port in listeners} == set(addresses)


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX permissions")
def test_local_cluster_has_private_scratch_directory(client):
    for directory in client.run(lambda dask_worker: dask_worker.local_directory).values():
        assert any(not parent.stat().st_mode & 0o077 for parent in Path(directory).parents[:2])


def test_unguarded_script_starts_local_workers_on_loopback_only(write):
    labels = write("item,rater,label\n1,a,x\n1,b,x\n2,a,y\n")
    script = f"""
import consensio, psutil
result = consensio.aggregate({str(labels)!r}, method="majority", cluster="local", threads=1)
processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
sockets = [s for process in processes for s in process.net_connections()]
print(result.items["label"].to_list(), {{s.laddr.ip for s in sockets if s.status == "LISTEN"}})
"""
    run = subprocess.run([sys.executable, write(script, "job.py")], capture_output=True, text=True)
    assert (run.stdout.strip(), run.stderr) == ("['x', 'y'] {'127.0.0.1'}", "")


@pytest.mark.parametrize("name", ["cy_gold.csv", "cy.xls"])
def test_ambiguous_file_in_directory_raises(client, tmp_path, name):
    for file_name in "ann.csv", "bob.csv", name:
        (tmp_path / file_name).write_text("item,label\n1,yes\n2,no\n")
    for cluster in None, client:
        with pytest.raises(InputError, match=name):
            consensio.aggregate(tmp_path, cluster=cluster)
