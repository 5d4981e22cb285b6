"""The routes, put together."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from untildone.core.errors import UntildoneError
from untildone.web import api, assets, files_api, pages
from untildone.web.openapi import DescribedApp
from untildone.web.refusals import refuse
from untildone.web.schemas import LARGEST_BODY
from untildone.web.service import Service


def create_app(service: Service) -> FastAPI:
    app = DescribedApp(
        title="untildone",
        summary="Give an agent a task, watch it work, and decide what it may do.",
        version=version("untildone"),
        docs_url=None,  # FastAPI's viewers come from a CDN
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=LARGEST_BODY,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (UntildoneError, OSError, RequestValidationError, HTTPException), refuse
        ),
    )
    app.state.service = service
    app.include_router(api.router)
    app.include_router(files_api.router)
    app.include_router(pages.router, include_in_schema=False)
    app.include_router(assets.router, include_in_schema=False)
    app.mount("/static", assets.files)
    return app
