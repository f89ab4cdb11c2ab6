#!/bin/sh
# Runs each client against the server at $1 (default: http://127.0.0.1:8000). It needs uv and Node.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
photo=$here/../../server/nolan_server/playground/static/coffee.jpg
LITELLM_LOCAL_MODEL_COST_MAP=True uv run --quiet "$here/python_clients.py" "$photo" "$@"

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp "$here/vercel.mjs" "$work"
npm install --silent --prefix "$work" ai @ai-sdk/openai zod
node "$work/vercel.mjs" "$photo" "$@"
