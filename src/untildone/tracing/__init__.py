"""OpenTelemetry spans, made from the events. Nothing is traced unless UNTILDONE_TRACE is set."""

import os
import sys
from importlib.metadata import version
from typing import TYPE_CHECKING

from untildone.core.errors import SetupError, missing_extra
from untildone.core.run import taps

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

_OFF = ("", "0", "false", "no", "off")
_ON = ("1", "true", "yes", "on")
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_EXPORT_SECONDS = 3  # how long a collector that is down can delay the exit


def trace_from_environment() -> None:
    """Start tracing this process's runs, if that is asked for and not yet done."""
    mode = os.environ.get("UNTILDONE_TRACE", "").strip().lower()
    if mode in _OFF:
        return
    if mode not in (*_ON, "otlp", "console"):
        raise SetupError(f"UNTILDONE_TRACE is {mode!r}. Set it to otlp or console, or unset it.")
    try:
        from untildone.tracing.spans import Spans

        if any(isinstance(tap, Spans) for tap in taps):
            return
        tracer = _provider(mode).get_tracer("untildone", version("untildone"))
    except ImportError:
        raise missing_extra("tracing", "UNTILDONE_TRACE") from None
    content = os.environ.get(_CONTENT, "").lower() in (*_ON, "span_only", "span_and_event")
    taps.append(Spans(tracer, content=content))


def _provider(mode: str) -> "TracerProvider":
    from opentelemetry import trace

    own = trace.get_tracer_provider()
    if mode != "console" and not isinstance(own, trace.ProxyTracerProvider):
        return own  # the program has set up OpenTelemetry itself

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider, export

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "untildone"}))
    provider = TracerProvider(resource=resource)
    if mode == "console":
        provider.add_span_processor(
            export.SimpleSpanProcessor(export.ConsoleSpanExporter(out=sys.stderr))
        )
    else:
        chosen = {"OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT"} & {*os.environ}
        exporter = OTLPSpanExporter(timeout=None if chosen else _EXPORT_SECONDS)
        provider.add_span_processor(export.BatchSpanProcessor(exporter))
    return provider
