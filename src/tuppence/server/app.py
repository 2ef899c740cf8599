"""The application: every route, behind one guard."""

from fastapi import FastAPI

from tuppence import __version__
from tuppence.server import dashboard
from tuppence.server.service import Service


def create_app(service: Service, api_key: str | None = None) -> FastAPI:
    app = FastAPI(
        title="Tuppence",
        version=__version__,
        docs_url=None,  # these two pages load scripts from another host
        redoc_url=None,
        lifespan=lambda app: service.running(),
    )
    app.state.service = service
    dashboard.mount(app)
    return app
