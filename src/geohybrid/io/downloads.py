"""Downloads with timeouts and bounded retries. Proxies come from the environment."""

import logging
import sys
from pathlib import Path
from typing import Any

import aiohttp
import pooch
import requests
import tenacity
from zarr.storage import FsspecStore

from geohybrid.errors import DownloadError

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 8
BACKOFF_SECONDS = 0.5
"""The wait before the first retry. It doubles with each attempt."""
TIMEOUT_SECONDS = 60.0
"""The longest wait for a connection, or for the next bytes of a response."""
_MAX_CHUNK_SECONDS = 3600
_CONNECTION_ERRORS = (
    TimeoutError,
    aiohttp.ClientConnectionError,
    aiohttp.ClientPayloadError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)


def _get_status(error: BaseException | None) -> int:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
    return error.status if isinstance(error, aiohttp.ClientResponseError) else 0


def _is_transient(error: BaseException) -> bool:
    status = _get_status(error)
    return status in (408, 429) or status >= 500 or isinstance(error, _CONNECTION_ERRORS)


def _describe_error(error: BaseException | None) -> str:
    status = _get_status(error)
    return f"HTTP status {status}" if status else f"{type(error).__name__} {error}".strip()


def _make_retry_options(url: str) -> dict[str, Any]:
    def log_retry(state: Any) -> None:
        logger.warning("Retrying %s after %s", url, _describe_error(state.outcome.exception()))

    def raise_download_error(state: Any) -> None:
        cause = _describe_error(state.outcome.exception())
        raise DownloadError(f"cannot download {url} in {MAX_ATTEMPTS} attempts: {cause}")

    return {
        "retry": tenacity.retry_if_exception(_is_transient),
        "stop": tenacity.stop_after_attempt(MAX_ATTEMPTS),
        "wait": tenacity.wait_exponential(BACKOFF_SECONDS)
        + tenacity.wait_random(0, BACKOFF_SECONDS),
        "before_sleep": log_retry,
        "retry_error_callback": raise_download_error,
    }


def download_file(url: str, path: Path) -> None:
    """Download `url` to `path`, which appears only when it is complete, so no lock is needed.

    Raises:
        DownloadError: If the server refuses the request, or `MAX_ATTEMPTS` attempts fail.
    """
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    try:
        tenacity.Retrying(**_make_retry_options(url))(
            pooch.retrieve, url, None, path.name, path.parent, downloader=downloader
        )
    except requests.RequestException as error:
        raise DownloadError(f"cannot download {url}: {_describe_error(error)}") from None


class _RetryingStore(FsspecStore):
    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        url = f"{self.path}/{key}"
        retrying = tenacity.AsyncRetrying(**_make_retry_options(url))
        try:
            return await retrying(super().get, key, *args, **kwargs)
        except aiohttp.ClientError as error:
            raise DownloadError(f"cannot download {url}: {_describe_error(error)}") from None


def open_http_store(url: str) -> FsspecStore:
    """Return the read-only Zarr store at an HTTP(S) `url`. A failed read raises `DownloadError`."""
    timeout = aiohttp.ClientTimeout(
        total=_MAX_CHUNK_SECONDS, sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS
    )
    # fsspec's own retries would multiply those of `_RetryingStore`.
    options = {"retries": 0, "client_kwargs": {"timeout": timeout, "trust_env": True}}
    return _RetryingStore.from_url(url.rstrip("/"), options, read_only=True)
