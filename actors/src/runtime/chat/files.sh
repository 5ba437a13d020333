# shellcheck shell=bash
# Moves a chat's files into and out of the workspace. It runs there as the job's user, so a link that the agent has
# made leads it nowhere that the agent's own tools cannot go.
set -euo pipefail
root=$(pwd -P)

fail() {
  echo "$1" >&2
  exit 1
}

# Fails unless this path, with its links resolved, is in the workspace.
check_inside() {
  case $1/ in
    "${root%/}"/*) ;;
    *) fail "it is outside the workspace" ;;
  esac
}

# Goes down to a folder one step at a time, and makes each that is missing.
enter() {
  local step steps
  IFS=/ read -ra steps <<<"$1"
  for step in "${steps[@]}"; do
    [ -e "./$step" ] || mkdir "./$step" 2>/dev/null || true
    cd -P "./$step"
    check_inside "$PWD"
  done
}

# FOLDER NAME: stores stdin, where git does not see it.
store() {
  enter "$1"
  set -o noclobber
  [ -e .gitignore ] || echo '*' >.gitignore
  rm -f "./$2"
  cat >"./$2"
}

# FOLDER JOB: removes the job's files, and what a crash has left of other jobs a week ago.
remove() {
  enter "$1"
  rm -rf "./$2"
  find . -mindepth 1 -maxdepth 1 -type d -name 'job-????-??-??-*' -mtime +7 -exec rm -rf {} +
  rmdir "$PWD" 2>/dev/null || true
}

# PATH: prints a file.
print() {
  local path
  [ -f "$1" ] || fail "there is no such file"
  # The dot keeps a line break at the end of a name.
  path=$(readlink -f -- "$1" && echo .)
  path=${path%$'\n.'}
  check_inside "$path"
  exec cat -- "$path"
}

"$@"
