#!/bin/bash
# Git in a job's clone. It runs where the job runs, with the clone as its working directory, under bash 3.2 or later.
#
# drover calls one function of this file or of `commit.sh`. The clone's `.git` is the job's to write, so each function
# that follows the job first rebuilds it. No hook, filter or setting of the job's then has a say in what is committed.
#
# DROVER_BRANCH, DROVER_AUTHOR: the branch, and the name under which commits are made
# DROVER_OBJECTS: the mirror's objects
# DROVER_REFS, DROVER_EXCLUDES: files with the repository's refs, and with the patterns of what is never committed
set -euo pipefail

for name in $(compgen -e GIT_ || true); do
  case $name in GIT_AUTHOR_* | GIT_COMMITTER_* | GIT_EXEC_PATH) ;; *) unset "$name" ;; esac
done
# Without GIT_DIR, git would look for a repository above a clone that has lost its own.
export GIT_DIR=$PWD/.git GIT_WORK_TREE=$PWD GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_DEFAULT_HASH=sha1 GIT_DEFAULT_REF_FORMAT=files XDG_CONFIG_HOME=/dev/null LC_ALL=C

has_repository() { [ -d .git/objects ] && [ ! -L .git ] && [ ! -L .git/objects ]; }

# Makes `.git` anew, with the commit $1 as its HEAD if that is given. Only the job's objects are kept.
rebuild() {
  if has_repository; then
    find .git -mindepth 1 -maxdepth 1 ! -name objects -exec rm -rf {} +
    rm -rf .git/objects/info
  else
    rm -rf .git
  fi
  git init --quiet --template= "--initial-branch=$DROVER_BRANCH"
  mkdir .git/info
  echo "$DROVER_OBJECTS" >.git/objects/info/alternates
  cat "$DROVER_REFS" >.git/packed-refs
  cat "$DROVER_EXCLUDES" >.git/info/exclude
  printf '[user]\nname = %s\nemail = %s@drover.invalid\n' "$DROVER_AUTHOR" "$DROVER_AUTHOR" >>.git/config
  printf '[gc]\nauto = 0\n[maintenance]\nauto = false\n[commit]\ngpgSign = false\n' >>.git/config
  [ -z "${1:-}" ] || git update-ref HEAD "$1"
}

list_submodules() { git -c core.quotePath=false ls-files --stage | sed -n "s/^160000 [^	]*	//p"; }

# Fills the index from the tree $1. Git is kept out of submodules, whose settings are the job's too.
read_tree() {
  git read-tree "${1:---empty}"
  list_submodules | git update-index --assume-unchanged --stdin
  # Otherwise git would take every file for changed, and store it again.
  git update-index -q --ignore-submodules --refresh >/dev/null || true
  keep_line_ends
}

# Git sees a change in a file that was committed with CRLF before `.gitattributes` called it text. This has it pass
# over such a file, if that is as it was checked out.
keep_line_ends() {
  local line path
  git ls-files -z --modified --eol | while IFS= read -r -d '' line; do
    case $line in i/crlf* | i/mixed*) path=${line#*$'\t'} ;; *) continue ;; esac
    if [ -f "./$path" ] && [ "$(git cat-file --filters ":0:$path" | git hash-object --stdin)" = \
      "$(git hash-object --no-filters -- "$path")" ] && [ -z "$(git diff-files --summary -- ":(literal)$path")" ]; then
      git update-index --assume-unchanged -- "$path"
    fi
  done
}

# Gives the job's user back the right to read its files, and to empty its folders.
unlock() { find . \( -type d ! -perm -700 -o -type f ! -perm -400 \) -exec chmod u+rwX {} \; ; }

tree_of() { if [ -n "$1" ]; then git rev-parse "$1^{tree}"; else git hash-object -t tree /dev/null; fi; }

# Removes the files that git does not track, with the further options of `git clean`, and prints the first few.
clean() {
  { git clean -ffd "$@" || { unlock && git clean -ffd "$@"; }; } | sed -n '1,20s/^Removing /removed /p'
}

# Checks out the commit $1, or nothing. With a second argument, stdin is a bundle that holds that commit.
check_out() {
  command -v git >/dev/null || { echo "git is not installed where the job runs; add it to the image" >&2 && exit 1; }
  rm -rf .git
  rebuild
  if [ -n "${2:-}" ]; then
    cat >.git/earlier.bundle
    git bundle unbundle .git/earlier.bundle >/dev/null
    rm .git/earlier.bundle
  fi
  [ -n "$1" ] || return 0
  git update-ref HEAD "$1"
  git -c checkout.workers=4 read-tree --reset -u HEAD
  [ ! -e .gitmodules ] || list_submodules | sed -n '1s/^/submodule /p'
  git -c core.quotePath=false ls-files ':(attr:filter=lfs)' | sed -n '1s/^/lfs /p'
}

# Follows `commit`, and removes all that is not in that commit, but for what is never committed.
remove_ignored() {
  local options=(-x) pattern
  while IFS= read -r pattern; do options+=(-e "$pattern"); done <"$DROVER_EXCLUDES"
  clean "${options[@]}"
}

# Follows `commit` or `merge`, and prints a bundle of the branch without the commits that are given.
bundle() {
  git bundle create --quiet - "refs/heads/$DROVER_BRANCH" --not "$@"
}

# Goes back to the commit $1, after a check that may have changed files. Those that git ignores stay.
restore() {
  rebuild "$1"
  read_tree "$1"
  [ -z "$1" ] || git read-tree --reset -u HEAD
  clean >/dev/null
}

# Merges the commit $2 into the commit $1.
merge() {
  restore "$1"
  if git merge --quiet --no-edit -m "Merge what was pushed to $DROVER_BRANCH" "$2" >&2; then
    echo "head $(git rev-parse HEAD)"
  else
    git diff --name-only --diff-filter=U | sed -n '1,5s/^/conflict /p'
  fi
}

# Prints up to $2 bytes of the file $1, if that is a regular file which no link leads to.
read_file() {
  local path=$1
  while [ "$path" != . ]; do
    [ ! -L "./$path" ] || return 0
    path=$(dirname -- "$path")
  done
  [ ! -f "./$1" ] || head -c "$2" "./$1"
}

# Prints an archive of those of the given folders that exist.
pack() {
  local folder found=()
  for folder; do [ ! -d "./$folder" ] || [ -L "./$folder" ] || found+=("./$folder"); done
  [ ${#found[@]} = 0 ] || tar -cf - "${found[@]}"
}

# Unpacks the archive on stdin. If that fails, none of the given folders is left.
unpack() {
  tar -xof - || { rm -rf -- "$@" && exit 1; }
}
