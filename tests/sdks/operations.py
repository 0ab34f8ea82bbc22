"""Prints the host, method and path of every operation of the official SDKs, with `x` for each parameter."""

import ast
import json
import re
from pathlib import Path

import anthropic
import botocore.session
import openai
from google import genai

VERBS = {"_get": "GET", "_post": "POST", "_put": "PUT", "_patch": "PATCH", "_delete": "DELETE"}
AWS_SERVICES = ["bedrock", "bedrock-runtime", "bedrock-agent-runtime", "sagemaker-runtime"]
PARAMETER = re.compile(r"\{[^}]*\}+")


def nodes(folder):
    for path in sorted(Path(folder).rglob("*.py")):
        yield from ast.walk(ast.parse(path.read_text()))


def paths_in(node):
    """The paths that an expression may give, as a literal, a template or a choice between them."""
    match node:
        case ast.Constant(str(path)):
            return [path]
        case ast.JoinedStr(parts):
            return ["".join(part.value if isinstance(part, ast.Constant) else "{}" for part in parts)]
        case ast.Call(args=[template, *_]):
            return paths_in(template)
        case ast.IfExp(body=first, orelse=second):
            return paths_in(first) + paths_in(second)
    return []


def generated(folder, host, prefix=""):
    """Reads a client whose methods each call `self._post(path, ...)` or the like."""
    for node in nodes(folder):
        match node:
            case ast.Call(ast.Attribute(ast.Name("self"), "_get_api_list"), [path, *_], keywords):
                method = next((word.value.value.upper() for word in keywords if word.arg == "method"), "GET")
            case ast.Call(ast.Attribute(ast.Name("self"), name), [path, *_]) if name in VERBS:
                method = VERBS[name]
            case _:
                continue
        for found in paths_in(path):
            yield host, method, prefix + found


def google():
    """Reads the methods that set `path` for each of Google's two APIs, and then send a request to it."""
    for function in nodes(Path(genai.__file__).parent):
        if not isinstance(function, ast.FunctionDef):
            continue
        methods, paths = set(), []
        for node in ast.walk(function):
            match node:
                case ast.Call(ast.Attribute(_, "request" | "request_streamed"), [ast.Constant(str(method)), *_]):
                    methods.add(method.upper())
                case ast.Assign([ast.Name("path")], ast.Call(ast.Attribute(ast.Constant(str(path)), "format_map"))):
                    paths.append(path)
                case ast.Call(keywords=keywords) if {"method", "path"} <= {word.arg for word in keywords}:
                    given = {word.arg: paths_in(word.value) for word in keywords}
                    methods.update(given["method"])
                    paths.extend(path.removeprefix("/{api_version}/") for path in given["path"])
        for method in methods:
            for path in paths:
                yield "generativelanguage.googleapis.com", method, "/v1beta/" + path.replace("{model}", "models/x")


def aws():
    for service in AWS_SERVICES:
        model = botocore.session.get_session().get_service_model(service)
        for name in model.operation_names:
            http = model.operation_model(name).http
            yield f"{model.endpoint_prefix}.us-east-1.amazonaws.com", http["method"], http["requestUri"]


operations = [
    *generated(Path(openai.__file__).parent / "resources", "api.openai.com", "/v1"),
    *generated(Path(anthropic.__file__).parent / "resources", "api.anthropic.com"),
    *google(),
    *aws(),
]
print(json.dumps(sorted({(host, method, PARAMETER.sub("x", path.split("?")[0])) for host, method, path in operations})))
