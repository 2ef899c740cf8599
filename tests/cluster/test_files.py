from tests.support.commands import tuppence
from tests.support.documents import carried, picture
from tests.support.flows import write
from tests.support.provider import Provider


def test_a_worker_reads_a_file_whose_original_is_gone(cluster, tmp_path):
    (scan := tmp_path / "scan.png").write_bytes(picture())
    steps = {"id": "ok", "approval": "Go?"}, {"id": "read", "depends_on": "ok", "files": "input.file"}
    with Provider("Read") as provider:
        path = write(tmp_path, *steps, models={"default": provider.model()})
        cluster.start()
        tuppence("run", path, "--file", scan, "--run-id", "r", *cluster.flag, code=3)
        scan.unlink()
        assert tuppence("approve", "r", "ok", "-q").stdout == "Read\n"
    assert carried(provider.requests[0].body) == [picture()]
