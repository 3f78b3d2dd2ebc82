"""Reading a pipeline.config as people really write it."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from od_edgetpu.errors import InputError
from od_edgetpu.files import read_text
from od_edgetpu.sources.odapi import protos
from od_edgetpu.sources.private_packages import OBJECT_DETECTION

MAX_NESTING = 32
_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rf"#.*|{_STRING}|[\w.+-]+|\S|\n")
_MEANT_ESCAPES = re.compile(r"""\\[\\"']|(?:\\[23][0-7][0-7]){2,}""")  # the latter is how protobuf writes UTF-8
_TRAINING_ONLY = {"loss", "matcher", "similarity_calculator", "regularizer", "initializer", "batch_norm_trainable"}


@dataclasses.dataclass(frozen=True)
class UnknownField:
    sentence: str
    may_affect_model: bool


def read_config(path: Path, override: str | None = None) -> tuple[Any, list[UnknownField]]:
    """The TrainEvalPipelineConfig, and the fields that were left out of it."""
    text = read_text(path, "pipeline config")
    config = protos.pipeline_config_class(OBJECT_DETECTION.require())()
    return config, [*_merge(text, config, str(path)), *_merge(override or "", config, "--config_override")]


def _merge(text: str, config: Any, origin: str) -> list[UnknownField]:
    text = _TOKEN.sub(_keep_backslashes, text)
    unknown = list(_unknown_fields(text, config.DESCRIPTOR, origin))
    try:
        text_format.Merge(text, config, allow_unknown_field=True)
    except text_format.ParseError as error:
        reason = re.sub(r"^\d+:\d+ : (?:'.*': )?", "", str(error))
        raise _syntax_error(origin, text, error.GetLine(), reason) from None
    return unknown


def _keep_backslashes(match: re.Match[str]) -> str:
    r"""Protobuf would read the Windows path "data\train" as holding a tab, and refuses "C:\Users"."""
    token = match[0]
    if token[0] in "\"'" and "\\" in _MEANT_ESCAPES.sub("", token):
        return re.sub(r"\\\\?", r"\\\\", token)
    return token


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    line = 1
    for token in _TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif not token.startswith("#"):
            yield line, token


def _unknown_fields(text: str, root: Any, origin: str) -> Iterator[UnknownField]:
    """Protobuf either stops at the first unknown field or skips them all in silence, stray words included."""
    tokens = list(_tokens(text))
    words = ["", *(token for _, token in tokens), ""]
    blocks = [("", root, 0)]  # the open ones: name, descriptor (None if unknown) and line
    name, field = "", None
    for (line, token), before, after in zip(tokens, words, words[2:]):
        message = blocks[-1][1]
        if token in "“”‘’„":  # noqa: RUF001
            raise _syntax_error(origin, text, line, 'this is a typographic quote, where a plain " belongs')
        if re.fullmatch(r"[^\w{}<>\[\]:,;+-]", token) or (token == ":" and after in "}>]:,;"):
            raise _syntax_error(origin, text, line, f"`{token}` is out of place or lacks its other half")
        if token in ("{", "<"):
            blocks.append((name, field.message_type if field else None, line))
            if len(blocks) > MAX_NESTING:
                raise _syntax_error(origin, text, line, f"blocks may be nested at most {MAX_NESTING} deep")
        elif token in ("}", ">"):
            if len(blocks) == 1:
                raise _syntax_error(origin, text, line, "this closes a block that is not open")
            name = blocks.pop()[0]
            field = blocks[-1][1] and blocks[-1][1].fields_by_name.get(name)  # a list may hold another such block
        elif token.isidentifier() and before != ":" and after in (":", "{", "<"):
            name, field = token, message and message.fields_by_name.get(token)
            if message and not field:
                yield _unknown_field(
                    f"{origin}, line {line}", [*(block[0] for block in blocks[1:]), name], message, root
                )
        elif token.isidentifier() and before != ":" and after not in (",", "]"):
            raise _syntax_error(origin, text, line, f"`{token[:60]}` is followed by neither a colon nor a brace")
    if len(blocks) > 1:
        raise _syntax_error(origin, text, blocks[-1][2], "this block is never closed")


def _unknown_field(place: str, path: list[str], message: Any, root: Any) -> UnknownField:
    *blocks, name = path
    start = f"{place}: `{name}` is not a field of {'.'.join(blocks) or 'a pipeline config'}"
    is_misplaced = name in root.fields_by_name["train_config"].message_type.fields_by_name
    if blocks[:1] != ["model"] or is_misplaced or _TRAINING_ONLY.intersection(path):
        return UnknownField(f"{start}. It cannot affect the model, and is ignored.", False)
    similar = difflib.get_close_matches(name, list(message.fields_by_name), n=1)
    fix = f"Did you mean `{similar[0]}`?" if similar else "Remove it, or install the API that you trained with."
    return UnknownField(f"{start}, and may affect the model. {fix}", True)


def _syntax_error(origin: str, text: str, line: int | None, reason: str) -> InputError:
    lines = text.split("\n")
    line = min(line or len(lines), len(lines))
    return InputError(
        f"{origin}, line {line}: syntax error: {reason[:200].rstrip('.')}. Correct `{lines[line - 1].strip()[:120]}`."
    )
