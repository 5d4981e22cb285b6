"""Finding what a server refuses among the messages: a picture, a document or old reasoning."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from untildone.core.messages import AssistantMessage, File, Image, Request, ToolMessage, UserMessage
from untildone.models.faults import Fault

_IMAGE = r"image|\bvision\b"
_DOCUMENT = r"\bpdf\b|\bdocuments?\b|\bfile\b|input_file|file_data"
ATTACHMENT = (
    rf"{_IMAGE}|{_DOCUMENT}|multimodal|media.type|invalid message format"
    r"|content\W*(type|part|must be a string)"
)
# A signature holds only for the conversation before it, which a trim or a new prompt changes.
_STALE_REASONING = (
    r"signature.*thinking|thinking.*(signature|cannot be modified)|thought.signature"
    r"|invalid_encrypted_content"
)


def attached_to(message: UserMessage | ToolMessage) -> list[Image | File]:
    return [*message.images, *message.files]


def named(part: Image | File) -> str:
    return f"the document {part.name}" if isinstance(part, File) else "an image"


def user_attachments(request: Request) -> str:
    """Names what the user attached."""
    users = (each for each in request.messages if isinstance(each, UserMessage))
    return ", ".join(dict.fromkeys(named(p) for m in users for p in attached_to(m)))


def suspects(fault: Fault, request: Request) -> Iterator[tuple[str, Sequence[object]]]:
    """What the server may be refusing among the messages, the likeliest first."""
    if fault.blames(_STALE_REASONING):
        replies = [each for each in request.messages if isinstance(each, AssistantMessage)]
        extras = [each.extra for each in replies] + [c.extra for r in replies for c in r.calls]
        yield "its reasoning so far", list(filter(None, extras))
    # Servers refuse a picture in too many wordings to list, so any plain refusal may mean one.
    if fault.blames(ATTACHMENT) or (fault.kind == "refused" and fault.status in (400, 415, 422)):
        latest = takewhile(lambda m: not isinstance(m, AssistantMessage), request.messages[::-1])
        for messages in (latest, request.messages):
            results = [each for each in messages if isinstance(each, ToolMessage)]
            files = "a tool's document", [file for each in results for file in each.files]
            images = "a tool's image", [image for each in results for image in each.images]
            if fault.blames(_DOCUMENT) != fault.blames(_IMAGE):
                yield files if fault.blames(_DOCUMENT) else images
            else:
                yield from (files, images)
