"""The API's routers, in the order in which the documentation lists them."""

from cnasv.gateway.routes import (
    artifacts,
    cluster,
    datasets,
    health,
    jobs,
    results,
    session,
    tokens,
    uploads,
)

ROUTERS = [
    routes.router
    for routes in (uploads, datasets, jobs, results, artifacts, cluster, session, tokens, health)
]
