"""Stand-ins for language models: one in Python that knows what it reads, and one behind HTTP."""

import json
import math
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

from jaxkt.simulation import Arithmetic
from llm_bottleneck.backends.interface import Backend, Reply, Verdict

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIGNS = {"+": "addition", "-": "subtraction", "*": "multiplication", "/": "division"}
EXTRA = ("torch", "transformers", "peft", "openai", "tqdm", "trl")
needs_extra = pytest.mark.skipif(not all(map(find_spec, EXTRA)), reason="the llm extra is not installed")


def students(count=10, answers=24, seed=0):
    return Arithmetic(students=count, answers=answers).simulate(seed).data


def summary_of(prompt):
    """The share of right answers by operation, in the words that `log_odds_of` reads."""
    lines = re.findall(r'"What is \d+ (.) .* (right|wrong)$', prompt, re.MULTILINE)
    outcomes = {name: [o == "right" for s, o in lines if s == sign] for sign, name in SIGNS.items()}
    return " ".join(f"{name} ({sum(of) / len(of):.0%})." for name, of in outcomes.items() if of) or "Unknown."


def log_odds_of(prompt):
    operation = SIGNS[re.findall(r'"What is \d+ (.) ', prompt)[-1]]
    if always_wrong := re.search(r"Always wrong: (.*?)\.", prompt):
        return -3.0 if operation in always_wrong[1] else 1.0
    shares = re.findall(rf"{operation} \((\d+)%", prompt + summary_of(prompt))
    return (int(shares[-1]) - 50) / 20 if shares else 0.1


class Reader(Backend):
    """Tallies histories and reads tallies, and keeps all that it was sent."""

    identity = "reader"

    def __init__(self, write=lambda request: summary_of(request.chat[0]), answer=log_odds_of):
        self.written, self.asked, self._write, self._answer = [], [], write, answer

    def write(self, requests):
        for index, request in enumerate(requests):
            text = self._write(request)
            self.written.append(request)
            yield index, Reply(text, False, self.count_prompt(request.chat), self.count_tokens(text))

    def answer(self, chats):
        for index, chat in enumerate(chats):
            self.asked.append(chat)
            yield index, Verdict(self._answer(chat[0]), False, self.count_prompt(chat), 1)


def completion(text, top=None, finish="stop", **usage):
    listed = [{"token": token, "logprob": math.log(chance)} for token, chance in (top or {}).items()]
    logprobs = top and {"content": [{"token": text, "logprob": 0.0, "top_logprobs": listed}]}
    choice = {
        "message": {"role": "assistant", "content": text},
        "finish_reason": finish,
        "logprobs": logprobs,
    }
    return 200, {"choices": [choice], "usage": usage}


def sensible(body, logprobs=True):
    prompt = body["messages"][0]["content"]
    if not prompt.endswith("Yes or No?"):
        return completion(summary_of(prompt))
    yes = 1 / (1 + math.exp(-log_odds_of(prompt)))
    offered = logprobs and body.get("logprobs")
    return completion("Yes" if yes >= 0.5 else "No", {"Yes": yes, "No": 1 - yes} if offered else None)


class MockEndpoint(ThreadingHTTPServer):
    """`reply` maps a request's body to a status, a document and perhaps headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.reply = f"http://127.0.0.1:{self.server_port}/v1", sensible
        self.bodies, self.headers = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that timed out has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        status, document, *headers = self.server.reply(body)
        content = json.dumps(document).encode()
        self.send_response(status)
        for header in [("Content-Type", "application/json"), ("Content-Length", len(content)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
