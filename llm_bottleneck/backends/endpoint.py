"""Any OpenAI-compatible endpoint."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

from jaxkt import InputError
from jaxkt.extension import require_count, require_positive
from llm_bottleneck.backends.completions import Completion
from llm_bottleneck.backends.interface import Backend, Chat, Reply, Request, Verdict, messages, too_long
from llm_bottleneck.extra import require_extra

Result = TypeVar("Result")

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_PLAIN_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "user-agent",
    "x-stainless-raw-response",  # the client reads this back, to know what to return
}
_VERDICT_TOKENS = 8  # room for "**Answer:** Yes"
_SHORTEST_SECRET = 8  # servers that check no key are given words such as "none", which replies may hold
_CONTEXT_WORDS = ("context length", "context_length", "context size", "context window", "too long")
# What to give up, in turn, when a server refuses a request with a message that names the field.
_CONCESSIONS: dict[str, tuple[str, Mapping[str, Any]]] = {
    "token limit": ("max_completion_tokens", {"max_tokens": None}),
    "many alternatives": ("logprobs", {"top_logprobs": 5}),
    "log-probabilities": ("logprobs", {"logprobs": None, "top_logprobs": None}),
    "temperature": ("temperature", {"temperature": None}),
    "seed": ("seed", {"seed": None}),
}


@dataclass(frozen=True)
class Endpoint(Backend):
    """The model `name` at `url`, such as `https://api.openai.com/v1`. Nothing is sent anywhere else.

    Attributes:
        key_variable: the environment variable that holds the key. Without it, OpenAI is sent the key in
            `OPENAI_API_KEY`, and any other server none.
        retries: of a request that timed out or met a rate limit or server error, with growing pauses.
        thinking_tokens: added to each limit, for a model that reasons before it replies.
        request: further fields for every request, such as `reasoning_effort`.
    """

    name: str
    url: str
    key_variable: str | None = None
    concurrency: int = 8
    retries: int = 4
    timeout: float = 120.0
    thinking_tokens: int = 0
    request: Mapping[str, Any] | None = None
    _conceded: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_extra("openai")
        require_count(self, 1, "concurrency")
        require_count(self, 0, "retries", "thinking_tokens")
        require_positive(self, "timeout")
        try:
            parts = urlsplit(self.url)
            plain = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            plain = False
        if not plain or "@" in parts.netloc or parts.query or parts.fragment:
            raise InputError(
                "endpoint must be an address such as https://api.openai.com/v1, with no password or query. "
                "Put the key in the environment variable that key_variable names."
            )
        # Some keys are spelt like names, and the error for a variable that is not set would quote them.
        name = self.key_variable
        if name is not None and not (name.isidentifier() and name.isupper()) and name not in os.environ:
            raise InputError("key_variable takes the name of an environment variable, not the key itself.")
        if not isinstance(self.request, Mapping | None):
            raise InputError('request must be a JSON object, such as {"reasoning_effort": "minimal"}.')

    @property
    def identity(self) -> object:
        return [self.url.rstrip("/"), self.name, self.thinking_tokens, dict(self.request or {})]

    def write(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        def write_one(request: Request) -> Reply:
            fields = {"temperature": request.temperature, "seed": request.seed}
            return self._complete(request.chat, request.tokens, fields).reply(request.tokens)

        return self._concurrently(write_one, requests)

    def answer(self, chats: Sequence[Chat]) -> Iterator[tuple[int, Verdict]]:
        fields = {"temperature": 0.0, "logprobs": True, "top_logprobs": 20}
        return self._concurrently(lambda chat: self._complete(chat, _VERDICT_TOKENS, fields).verdict(), chats)

    @property
    def _variable(self) -> str | None:
        return self.key_variable or ("OPENAI_API_KEY" if self._is_openai else None)

    @cached_property
    def _key(self) -> str:
        key = os.environ.get(self._variable, "").strip() if self._variable else ""
        if not key and self._variable and not self._is_local:
            raise InputError(
                f"There is no key for {self.url}. Put it in the environment variable {self._variable}."
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{self._variable} holds characters that no key has. Set it again.")
        return key or "none"

    @property
    def _is_openai(self) -> bool:
        parts = urlsplit(self.url)
        return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")

    @property
    def _is_local(self) -> bool:
        return urlsplit(self.url).hostname in _THIS_MACHINE

    def _concurrently(
        self, work: Callable[[Any], Result], inputs: Sequence[Any]
    ) -> Iterator[tuple[int, Result]]:
        """After a failure nothing more is sent, and what is already being paid for is still handed over."""
        failed = threading.Event()

        def unless_failed(given: Any) -> Result | None:
            try:
                return None if failed.is_set() else work(given)
            except BaseException:
                failed.set()
                raise

        self._client  # noqa: B018  (made once, before the threads share it)
        pool = ThreadPoolExecutor(self.concurrency)
        failure = None
        try:
            waiting = {pool.submit(unless_failed, given): index for index, given in enumerate(inputs)}
            while waiting:
                try:
                    for future in as_completed(list(waiting)):
                        index = waiting.pop(future)
                        result = future.result()
                        if result is not None:
                            yield index, result
                except (InputError, KeyboardInterrupt) as error:
                    if failure is not None and isinstance(error, KeyboardInterrupt):
                        raise
                    failed.set()
                    failure = failure or error
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failure is not None:
            raise failure

    @cached_property
    def _client(self) -> Any:
        import openai

        # A redirect, or a proxy in front of this machine, would take students' answers to another host.
        transport = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=not self._is_local,
            event_hooks={"request": [] if self._is_openai else [self._keep_plain_headers]},
        )
        return openai.OpenAI(
            base_url=self.url,
            api_key=self._key,
            max_retries=self.retries,
            timeout=self.timeout,
            http_client=transport,
        )

    def _keep_plain_headers(self, request: Any) -> None:
        """The client adds headers from the environment, such as the organisation, meant for OpenAI."""
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        request.headers["authorization"] = f"Bearer {self._key}"

    def _complete(self, chat: Chat, tokens: int, fields: Mapping[str, Any]) -> Completion:
        import openai

        while True:
            conceded = set(self._conceded)
            body = _body(fields, tokens + self.thinking_tokens, conceded) | dict(self.request or {})
            try:
                send = self._client.chat.completions.with_raw_response.create
                raw = send(model=self.name, messages=messages(chat), extra_body=body).text
                return self._parsed(self._without_key(raw), chat)
            except openai.APIStatusError as error:
                status = error.status_code
                cause = self._without_key(error.message)[:300]
            except openai.APIConnectionError as error:
                status = None
                cause = error.message.rstrip(".")
            # Raised out here, so that no traceback holds the original, in which a server may quote the key.
            if status in (400, 413, 422) and any(words in cause.lower() for words in _CONTEXT_WORDS):
                raise too_long(f"{self.url} says {cause}")
            possible = [name for name, (word, _) in _CONCESSIONS.items() if word in cause.lower()]
            untried = [name for name in possible if name not in conceded]
            if status not in (400, 403, 422) or not untried:
                raise InputError(f"{self.name} at {self.url} failed: {cause}. {self._remedy(status)}")
            self._conceded.add(untried[0])

    def _parsed(self, raw: str, chat: Chat) -> Completion:
        try:
            document = json.loads(raw)
            choice = (document["choices"] or [{}])[0]
            usage = document.get("usage") or {}
            text = (choice.get("message") or {}).get("content") or ""
            return Completion(
                text=text.encode(errors="replace").decode(),
                cut=choice.get("finish_reason") == "length",
                tokens=(choice.get("logprobs") or {}).get("content") or (),
                prompt_tokens=usage.get("prompt_tokens") or self.count_prompt(chat),
                reply_tokens=usage.get("completion_tokens") or self.count_tokens(text),
                hidden_tokens=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{self.url} sent no chat completion, but {raw[:100]!r}. Check the address; most end in /v1."
            ) from None

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    def _remedy(self, status: int | None) -> str:
        if status in (401, 403) and self._variable is None:
            return "No key was sent. Set key_variable to the environment variable that holds this server's."
        if status in (401, 403):
            return f"Check the key in {self._variable}."
        if status is not None and status < 500 and status not in (408, 429):
            return "Check the address and the model's name."
        return (
            f"It was tried {self.retries + 1} time(s). Check the server, lower concurrency or raise timeout, "
            "and run again: replies so far are in the cache."
        )


def _body(fields: Mapping[str, Any], tokens: int, conceded: set[str]) -> dict[str, Any]:
    body = {**fields, "max_completion_tokens" if "token limit" in conceded else "max_tokens": tokens}
    for name, (_, changes) in _CONCESSIONS.items():
        if name in conceded:
            body |= {key: value for key, value in changes.items() if key in body}
    return {key: value for key, value in body.items() if value is not None}
