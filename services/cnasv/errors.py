"""The service's exceptions, with their HTTP statuses. Invalid input raises `InputError`."""


class ServiceError(Exception):
    """An error whose message can be shown to the user, and the HTTP status to send with it."""

    def __init__(self, message: str, status: int = 500) -> None:
        super().__init__(message)
        self.status = status


class UnauthorizedError(ServiceError):
    """401: the request has no valid token or session."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 401)


class ForbiddenError(ServiceError):
    """403: the caller lacks the required permission."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 403)


class NotFoundError(ServiceError):
    """404: the resource does not exist, or the caller may not see it."""

    def __init__(self, resource_type: str, name: str) -> None:
        super().__init__(f"There is no {resource_type} {name!r:.80}.", 404)


class RequestTimeoutError(ServiceError):
    """408: the request body stalled."""

    def __init__(self, timeout_seconds: float) -> None:
        super().__init__(f"No request body data arrived for {timeout_seconds:g} s.", 408)


class ConflictError(ServiceError):
    """409: the resource's current state does not allow the request."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 409)


class PayloadTooLargeError(ServiceError):
    """413: the request body exceeds a size limit."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"The request is larger than the limit of {max_bytes:,} bytes.", 413)
