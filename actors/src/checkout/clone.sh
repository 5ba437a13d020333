#!/bin/bash
# Git in a job's clone. It runs where the job runs, with the clone as its working directory, under bash 3.2 or later.
#
# The first argument names one of the functions at the end. The clone's `.git` is the job's to write, so each function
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

# Fills the index from the commit $1. Git is kept out of submodules, whose settings are the job's too.
read_tree() {
  git read-tree "${1:---empty}"
  git ls-files --stage | sed -n "s/^160000 [^	]*	//p" | git update-index --assume-unchanged --stdin
  # Otherwise git would take every file for changed, and store it again.
  git update-index -q --ignore-submodules --refresh >/dev/null || true
}

tree_of() { if [ -n "$1" ]; then git rev-parse "$1^{tree}"; else git hash-object -t tree /dev/null; fi; }

# Removes the files that git does not track, with the further options of `git clean`, and prints the first few.
clean() {
  { git clean -ffd "$@" || { find . -type d ! -perm -700 -exec chmod u+rwx {} \; && git clean -ffd "$@"; }; } |
    sed -n '1,20s/^Removing /removed /p'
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
  [ ! -e .gitmodules ] || git ls-files --stage | sed -n "/^160000/{s/^[^	]*	/submodule /p;}" | sed -n 1p
  git ls-files ':(attr:filter=lfs)' | sed -n '1s/^/lfs /p'
}

# Prints a pattern for each thing that `setup` has left, and has git pass over it from here on.
note_setup() {
  local loose
  list() { git -c core.quotePath=false ls-files --others --exclude-standard "$@" | sed -n '/^"/d;1,2000p'; }
  # A folder stands for its files only if they are too many, since the job may add its own to it.
  loose=$(list)
  [ "$(wc -l <<<"$loose")" -lt 2000 ] || loose=$(list --directory --no-empty-directory)
  { echo "$loose" && list --ignored --directory; } | sed '/^$/d; s/[][*?\\ ]/\\&/g; s|^|/|' >.git/left
  cat .git/left >>.git/info/exclude
  sed 's/^/pattern /' .git/left
  git ls-files --modified | sed -n '1,5s/^/modified /p'
}

# Commits what is left uncommitted, for a job that began at $1. The message is on stdin, and its last line is $2.
commit() {
  local start=$1 mark=$2 head='' merged='' message parents parent path tree
  message=$(cat)
  if has_repository; then
    head=$(git rev-parse --quiet --verify HEAD 2>/dev/null) || true
    merged=$(git rev-parse --quiet --verify MERGE_HEAD 2>/dev/null) || true
  fi
  rebuild
  head=$(git rev-parse --quiet --verify "$head^{commit}" 2>/dev/null) || head=$start
  merged=$(git rev-parse --quiet --verify "$merged^{commit}" 2>/dev/null) || true

  parents=$head
  if [ -n "$start" ] && ! git merge-base --is-ancestor "$start" "$head"; then
    echo rewritten
    parents=$start
  elif [ "$head" != "$start" ] && [ "$(git cat-file commit "$head" | tail -n 1)" = "$mark" ]; then
    # An earlier attempt's commit is replaced, so that no state which failed the check is published.
    parents=$(git rev-parse "$head^@")
  fi

  read_tree "$head"
  local paths=(.)
  while IFS= read -r -d '' path; do
    case $path in */) paths+=(":(exclude,literal)${path%/}") && printf 'nested %q\n' "$path" ;; esac
  done < <(git ls-files -z --others --exclude-standard)
  git add --all -- "${paths[@]}"
  tree=$(git write-tree)

  if [ "$tree" = "$(tree_of "$start")" ]; then
    head=$start
  elif [ -z "$merged" ] && [ "${#parents}" = 40 ] && [ "$tree" = "$(tree_of "$parents")" ]; then
    head=$parents
  else
    local options=("$tree")
    for parent in $parents $merged; do options+=(-p "$parent"); done
    head=$(git commit-tree "${options[@]}" <<<"$message")
  fi
  [ -z "$head" ] || git update-ref HEAD "$head"
  echo "head $head"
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

"$@"
