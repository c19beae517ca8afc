#!/usr/bin/env bash
# install_browser.sh BIN: makes sure that there is a Chromium for tests/report/test_browser.py.
set -euo pipefail
if [ -n "${CHROMIUM:-}" ] || command -v chromium >/dev/null; then
  exit 0
elif [ "$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null
else
  "$1/playwright" install --only-shell chromium
fi
