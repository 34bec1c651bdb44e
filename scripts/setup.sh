# shellcheck shell=bash
# Sourced by the scripts beside it. It leaves the shell in the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Installs those of the Debian packages that are missing.
need_packages() {
    local missing=() sudo=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Activates the checkout's environment, with these pip requirements installed.
need_environment() {
    local venv=${FIELDEAR_VENV:-.venv} stamp
    [[ -x $venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$venv"
    # shellcheck disable=SC1091
    source "$venv/bin/activate"
    stamp=$venv/installed-$({ pwd && cat pyproject.toml && echo "$@"; } | sha256sum | cut -c1-16)
    if [[ ! -e $stamp ]]; then
        echo "Installing Python packages into $venv" >&2
        pip install --quiet --no-compile "$@" >&2
        touch "$stamp"
    fi
}
