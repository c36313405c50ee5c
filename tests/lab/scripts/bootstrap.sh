#!/bin/sh
# The entry point of each function in the lab. The name and version of the binary to run lie beside it.
set -eu
name=$(cat "$LAMBDA_TASK_ROOT/name")
version=$(cat "$LAMBDA_TASK_ROOT/version")

# Only this process is told its role's secret key, and the authenticator needs it to check signatures.
# The group is the one that the access entries would give.
identity=$BERTH_LAB_IDENTITIES/$AWS_ACCESS_KEY_ID
printf '%s\n' "$name" "berth:$BERTH_NAMESPACE" "$AWS_SECRET_ACCESS_KEY" >"$identity.$$"
mv "$identity.$$" "$identity"

# So that a test can kill this very process.
: >"$BERTH_LAB_BINARIES/$$.pid"

# ministack shows a function's output only once it returns, which is no help with one that hangs.
exec "$BERTH_LAB_BINARIES/$name/$version/$name" >>"$BERTH_LAB_LOGS/$name.log" 2>&1
