"""schemathesis sends valid and invalid requests, made from the server's own description."""

import json
import subprocess
import sys

from serving import is_healthy, script, serve

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_no_request_gets_a_server_error(tmp_path):
    with serve(script("done"), "--max-seq", "256") as server:
        description = server.http.get("/openapi.json").json()
        as_served = json.dumps(description)
        # A made-up model name ends at a 404, so a second pass fixes the name and reaches the engine.
        for schema in description["components"]["schemas"].values():
            if "model" in schema.get("properties", {}):
                schema["properties"]["model"] = {"const": "done"}
        for text in as_served, json.dumps(description):
            (tmp_path / "openapi.json").write_text(text)
            flags = ["--url", server.url, "--checks", CHECKS, "--max-examples", "30", "--seed", "0"]
            flags += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all", "--request-timeout", "120"]
            subprocess.run(
                [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", *flags], cwd=tmp_path, check=True
            )

        print(server.log.read_text().count(" finish="), "requests reached the engine")
        assert server.metric("generation_tokens_total") > 0 and is_healthy(server.url)
