"""The GGUF file for a `local:` name, downloaded and converted on first use."""

from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from tuppence.providers.local import catalog
from tuppence.providers.protocol import ModelError, OnProgress


def fetch(source: str, on_progress: OnProgress) -> Path:
    try:
        if source in catalog.PRESETS:
            return _preset(source, on_progress)
        on_hub = catalog.on_hub(source)
        path = download(on_hub, on_hub.file, on_progress) if on_hub else Path(source)
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError("this is not a GGUF file; download the model's .gguf file")
        return path
    except OSError as error:
        raise ModelError(f"{error}; check the disk's free space and permissions") from None


def projector_of(path: Path) -> Path:
    """llama.cpp keeps the part of a model that sees in a file of its own."""
    return path.with_name(f"mmproj-{path.name}")


def _preset(name: str, on_progress: OnProgress) -> Path:
    repo, revision, _, sees = catalog.PRESETS[name]
    folder = platformdirs.user_cache_path("tuppence") / "models"
    path = folder / f"{repo.partition('/')[2]}-{revision[:8]}-Q8_0.gguf"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    on_progress(f"Fetching local:{name}", 0, None)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            from tuppence.providers.local.convert import FILES, convert, convert_projector

            files = [
                download(catalog.HubFile(repo, revision, f), f"local:{name}", on_progress) for f in FILES
            ]
            unfinished = path.with_suffix(".part")
            convert(files[0].parent, unfinished, lambda *done: on_progress(f"Converting local:{name}", *done))
            if sees:
                convert_projector(files[0].parent, projector_of(path))
            unfinished.replace(path)
    return path


def download(wanted: catalog.HubFile, label: str, on_progress: OnProgress) -> Path:
    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class _ProgressBar(tqdm):
        def __init__(self, *_: object, total: int | None = None, initial: int = 0, **__: object) -> None:
            super().__init__(total=total, initial=initial, disable=True)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if not self.total or self.total > 10**7:  # the small files would only make the bar flicker
                on_progress(f"Downloading {label}", int(self.n), self.total)

    repo, revision, file = wanted
    with suppress(errors.LocalEntryNotFoundError, ValueError):
        return Path(hf_hub_download(repo, file, revision=revision, local_files_only=True))
    try:
        return Path(hf_hub_download(repo, file, revision=revision, tqdm_class=_ProgressBar))
    except Exception as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        status = getattr(response, "status_code", None)
        if status in (401, 403, 404):
            cause, advice = f"HTTP {status}", "check the name, and set HF_TOKEN if the model is gated"
        else:
            cause = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0][:200]
            advice = "check the network and the disk's free space, then run again"
        raise ModelError(f"cannot download {repo}/{file} from Hugging Face ({cause}); {advice}") from None
