"""Taking in images and PDFs, and giving a run's back."""

from functools import partial
from typing import Annotated

from fastapi import Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from tuppence.files.decoder import in_turn
from tuppence.files.facts import MAX_PAGES, PDF, BadFile
from tuppence.files.file import File
from tuppence.providers.file_forms import PAGE_SIDE, sent_size
from tuppence.providers.protocol import FilePart
from tuppence.server.admission import Refused
from tuppence.server.api.routing import CallersKey, RunId, Served, replies, router_for
from tuppence.server.bodies import whole_body
from tuppence.server.replies import json_reply
from tuppence.store import files

router = router_for("Files")

_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif", PDF)
_CONTENT = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in _TYPES}
# A file comes from a client, so a browser must neither guess its type nor run anything in it.
_INERT = {
    "x-content-type-options": "nosniff",
    "content-security-policy": "default-src 'none'; sandbox",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "private, no-store",
}


@router.post(
    "/v1/files",
    summary="Upload an image or a PDF",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": _CONTENT}},
    responses=replies({201: "A reference to the file. Put it anywhere in a run's `input`."}, None)
    | replies({400: "The file is damaged, encrypted or of another kind.", 413: "It is too large."}),
)
async def upload_file(
    service: Served, caller: CallersKey, request: Request, name: Annotated[str, Query(max_length=255)] = ""
) -> Response:
    """The body is the file itself. Only the key that uploaded it can give it to a run."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise Refused(415, "send the file itself as the body, as curl does with --data-binary @FILE")
    file = await in_turn(partial(File, await whole_body(request.scope, request.receive), name))
    await service.store.write(lambda db: files.upload(db, file, caller.name if caller else None), locks=())
    return json_reply(file._reference, 201)


@router.get(
    "/v1/runs/{run_id}/files/{hash}",
    summary="Read a run's file",
    response_class=Response,
    responses={200: {"description": "The file, or one page of it as an image.", "content": _CONTENT}}
    | replies({404: "The run has no such file or page."}),
)
async def read_file(
    service: Served,
    run_id: RunId,
    hash: Annotated[str, Path(pattern="^[0-9a-f]{64}$", description="The reference's `tuppence_file`.")],
    page: Annotated[int | None, Query(ge=1, le=MAX_PAGES, description="An image has one page.")] = None,
) -> Response:
    """A file that the run was given or has made. With `page` it is always an upright image."""
    facts = await service.store.read(lambda db: files.of_run(db, run_id, hash))
    if not facts or (page or 1) > max(1, facts.pages):
        raise Refused(404, f"run {run_id[:200]} has no such {'page' if facts else 'file'}")
    content = files.content(service.store, facts)
    if not page:
        shown = 'attachment; filename="file.pdf"' if facts.media_type == PDF else "inline"
        headers = _INERT | {"content-disposition": shown, "content-length": str(facts.size)}
        return StreamingResponse(content.pieces(), headers=headers, media_type=facts.media_type)
    try:
        if facts.pages:
            kind, picture = await in_turn(partial(content.page_picture, page, PAGE_SIDE))
        else:
            kind, picture = await in_turn(partial(content.picture, *sent_size(FilePart(facts), None)))
    except BadFile as refusal:
        raise Refused(400, f"the file {refusal}") from None
    return Response(picture, headers=_INERT, media_type=kind)
