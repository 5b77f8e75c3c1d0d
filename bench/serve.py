"""Sends `propane serve` many requests at once, some of them bad, and checks every answer.

It fails unless each good request gets the ids that `generate` gives alone, each bad one gets its
status, and the server's descriptors, threads and memory stay flat.
"""

import argparse
import http.client
import json
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
from runs import PROPANE, Result, run_child

ROUNDS, PROMPTS, NEW_TOKENS = 8, 24, 24
# The first rounds touch the threads' stacks and the cache. After them, memory may grow by this.
WARM_ROUNDS, MOST_GROWTH_MB = 2, 4
KINDS = {"whole": 35, "streamed": 35, "malformed": 10, "too large": 5, "dropped": 10, "cut": 5}
MALFORMED = ['{"prompt": "a', "[]", '{"prompt": 5}', '{"prompt": "a", "logprobs": 2}']
MALFORMED += [json.dumps({"prompt": long}) for long in ("a " * 10**6, [5] * 10**5)]
TOO_LARGE = b" " * (5 << 20)
PATH = "/v1/completions"


def is_answered_rightly(port: int, kind: str, prompt: str, want: Any) -> bool:
    body = {"prompt": prompt, "temperature": 0, "max_tokens": NEW_TOKENS, "return_token_ids": True}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    try:
        if kind == "cut":  # The client leaves before the end of its request.
            connection.request("POST", PATH, "{", {"Content-Length": "100"})
            return True
        if kind == "malformed":
            connection.request("POST", PATH, random.choice(MALFORMED))
        elif kind == "too large":  # A list is sent in chunks, with no length.
            connection.request("POST", PATH, TOO_LARGE if random.random() < 0.5 else [TOO_LARGE])
        else:
            body |= {"max_tokens": 10**6} if kind == "dropped" else {}
            connection.request("POST", PATH, json.dumps(body | {"stream": kind != "whole"}))
        with connection.getresponse() as response:
            if kind == "dropped":
                return response.readline().startswith(b"data: {")
            text = response.read().decode()
    finally:
        connection.close()
    if status := {"malformed": 400, "too large": 413}.get(kind):
        return response.status == status and "error" in json.loads(text)
    parts = [text] if kind == "whole" else text.split("\n\n")[:-2]
    choices = [json.loads(part.removeprefix("data: "))["choices"][0] for part in parts]
    made = "".join(choice["text"] for choice in choices)
    return bool(made == want["text"] and choices[-1]["token_ids"] == want["ids"])


def at_rest(server: Any) -> tuple[int, int, float]:
    """Returns its descriptors, threads and megabytes, once it has noticed the clients that left."""
    time.sleep(1)
    return server.num_fds(), server.num_threads(), server.memory_info().rss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--propane", default=PROPANE)
    args = parser.parse_args()

    random.seed(0)
    model = ["--model", args.model, "--device", "cpu", "--json"]
    alone = [args.propane, "generate", *model, "--temperature", 0, "--max-tokens", NEW_TOKENS]
    prompts = ["".join(random.choices("abcdef ", k=1 + 5 * i)) for i in range(PROMPTS)]
    wants = {p: json.loads(run_child([*alone, "--prompt", p], Result())) for p in prompts}

    def ask(kind: str, prompt: str) -> tuple[str, bool]:
        return kind, is_answered_rightly(port, kind, prompt, wants[prompt])

    counts: Counter[tuple[str, bool]] = Counter()
    command = [args.propane, "serve", *model, "--port", "0"]
    with (
        psutil.Popen(command, stdout=subprocess.PIPE) as server,
        ThreadPoolExecutor(args.clients) as clients,
    ):
        try:
            port = json.loads(server.stdout.readline())["port"]
            states = [at_rest(server)]
            for _ in range(ROUNDS):
                kinds = random.choices([*KINDS], [*KINDS.values()], k=args.requests // ROUNDS)
                counts.update(clients.map(ask, kinds, random.choices(prompts, k=len(kinds))))
                states.append(at_rest(server))
                said = "{} requests: {} descriptors, {} threads, {:.1f} MB"
                print(said.format(counts.total(), *states[-1]), flush=True)
        finally:
            server.terminate()
        status = server.wait()

    for kind in KINDS:
        print(f"{kind}: {counts[kind, True]} right, {counts[kind, False]} wrong")
    warm, last = states[WARM_ROUNDS], states[-1]
    faults = {
        "some answers were wrong": any(not is_right for _, is_right in counts),
        "descriptors or threads grew": last[0] != states[0][0] or last[1] != warm[1],
        "memory grew": last[2] > warm[2] + MOST_GROWTH_MB,
        f"SIGTERM gave status {status}": status != 0,
    }
    sys.exit("; ".join(fault for fault, happened in faults.items() if happened) or 0)


if __name__ == "__main__":
    main()
