#!/bin/bash
# The functions of `clone.sh` that decide what a job's commit holds.

# Prints a pattern for each thing that `setup` has left, and has git pass over it from here on. Also prints a tree of
# those files that git would not ignore by itself.
note_setup() {
  local loose
  list() { git -c core.quotePath=false ls-files --others --exclude-standard "$@" | sed -n '/^"/d;1,2000p'; }
  # A folder stands for its files only if they are too many, since the job may add its own to it.
  loose=$(list)
  if [ "$(wc -l <<<"$loose")" -ge 2000 ]; then
    loose=$(list --directory --no-empty-directory)
  elif [ -n "$loose" ] && GIT_INDEX_FILE=.git/made git update-index --add --stdin <<<"$loose" 2>/dev/null; then
    echo "made $(GIT_INDEX_FILE=.git/made git write-tree)"
  fi
  { echo "$loose" && list --ignored --directory; } | sed '/^$/d; s/[][*?\\ ]/\\&/g; s|^|/|' >.git/left
  cat .git/left >>.git/info/exclude
  sed 's/^/pattern /' .git/left
  [ -f .git/index ] || return 0
  # In a copy, so that the agent's git still looks at every file.
  cp .git/index .git/seen
  export GIT_INDEX_FILE=.git/seen
  keep_line_ends
  git ls-files --modified | sed -n '1,5s/^/modified /p'
}

# Moves on to the commit $1, in which the job's earlier work was saved. If its last line is $2, drover has made it, and
# it is taken back: its changes stay in the files, so that a scratch file which the agent goes on to remove is in no commit.
resume() {
  local parent
  git update-ref HEAD "$1"
  git read-tree --reset -u HEAD
  [ "$(git cat-file commit HEAD | tail -n 1)" = "$2" ] || return 0
  ! git rev-parse --quiet --verify HEAD^2 >/dev/null || return 0
  git ls-files -z --cached --ignored --exclude-standard >.git/forced
  if parent=$(git rev-parse --quiet --verify HEAD^); then git update-ref HEAD "$parent"; else git update-ref -d HEAD; fi
  git read-tree "${parent:---empty}"
  git update-index -z --add --remove --stdin <.git/forced
}

# Commits what is left uncommitted, for a job that began at $1. The message is on stdin, and its last line is $2. $3 is
# the tree from `note_setup`, if there is one.
commit() {
  local start=$1 mark=$2 message parents parent tree stranded
  local head='' merged='' staged='' sparse='' tips='' worktrees=''
  message=$(cat)
  if has_repository; then read_state 2>/dev/null || true; fi
  rebuild
  head=$(git rev-parse --quiet --verify "$head^{commit}" 2>/dev/null) || head=$start
  merged=$(git rev-parse --quiet --verify "$merged^{commit}" 2>/dev/null) || true
  staged=$(git rev-parse --quiet --verify "$staged^{tree}" 2>/dev/null) || staged=$head

  parents=$head
  if [ -n "$start" ] && ! git merge-base --is-ancestor "$start" "$head"; then
    echo rewritten
    parents=$start
  elif [ "$head" != "$start" ] && [ "$(git cat-file commit "$head" | tail -n 1)" = "$mark" ]; then
    # An earlier attempt's commit is replaced, so that no state which failed the check is published.
    parents=$(git rev-parse "$head^@")
  fi

  read_tree "$staged"
  # What a sparse checkout hides is not deleted.
  [ -z "$sparse" ] || git checkout-index --quiet --stdin <<<"$sparse" || true
  add_all
  tree=$(git write-tree)
  [ -z "$3" ] || list_edited "$3" 2>/dev/null || true
  stranded=$(list_stranded)
  [ -z "$stranded" ] || cut -d ' ' -f 2- <<<"$stranded" | sed 's/^/stranded /'

  # A merge of the base is a change even if the branch's side has won everywhere: it ends a conflict.
  if [ "$tree" = "$(tree_of "$start")" ] && ! has_merged "$start" "$parents" "$merged"; then
    head=$start
    # The job fails for this, and its work is kept.
    [ -z "$stranded" ] || { head=${stranded%% *} && echo elsewhere; }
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

# Whether the commits $2 and $3 hold one of the repository's that the commit $1 lacks.
has_merged() {
  local count commits
  [ -n "$1" ] || return 1
  read -r -d '' -a commits <<<"$2 $3" || true
  count=$(git rev-list --count "${commits[@]}" --not "$1")
  [ "$count" != "$(git rev-list --count "${commits[@]}" --not "$1" --remotes)" ]
}

# Sets the variables of `commit` from the job's `.git`, and prints what the job has left half done.
read_state() {
  local path
  rm -rf .git/config .git/config.worktree .git/commondir .git/hooks .git/index.lock || return
  head=$(git rev-parse --quiet --verify HEAD)
  merged=$(git rev-parse --quiet --verify MERGE_HEAD)
  [ ! -f .git/index ] || staged=$(git write-tree)
  sparse=$(git ls-files -t | sed -n 's/^S //p')
  tips=$(git for-each-ref --count=20 --sort=-committerdate --format='%(objectname) %(refname:short)' refs/heads refs/stash)
  worktrees=$(git worktree list --porcelain | sed -n '2,$s/^worktree //p')

  if [ -d .git/rebase-merge ] || [ -d .git/rebase-apply ]; then echo "unfinished a rebase"; fi
  if [ -d .git/sequencer ]; then echo "unfinished a cherry-pick or a revert"; fi
  # Not `git diff`, which would look into submodules.
  git ls-files -z --unmerged | while IFS= read -r -d '' path; do
    case $path in *' 3'$'\t'*) path=${path#*$'\t'} ;; *) continue ;; esac
    [ ! -f "./$path" ] || ! grep -q '^<<<<<<< ' "./$path" || printf 'unfinished a conflict in %q\n' "$path"
  done
}

# Stages the job's files, and prints the folders that are left out.
add_all() {
  local path paths=(.) said
  leave_out() { printf 'nested %q\n' "$1/" && paths+=(":(exclude,literal)$1"); }
  while IFS= read -r -d '' path; do
    case $path in */) leave_out "${path%/}" ;; esac
  done < <(git ls-files -z --others --exclude-standard)
  while IFS= read -r path; do
    path=${path#"$(pwd -P)/"}
    case $path in '') ;; /*) printf 'nested %q\n' "$path/" ;; *)
      if git check-ignore --quiet "./$path"; then printf 'nested %q\n' "$path/"; else leave_out "$path"; fi
      ;;
    esac
  done <<<"$worktrees"
  while IFS= read -r path; do
    # One with a `.git` has been filled by `setup`.
    [ -e "./$path/.git" ] || [ -z "$(ls -A "./$path" 2>/dev/null)" ] || printf 'nested %q\n' "$path/"
  done < <(list_submodules)

  # Git only warns of a folder that it cannot read.
  said=$(git add --all -- "${paths[@]}" 2>&1) && [[ $said != *"Permission denied"* ]] && return
  unlock
  git add --all -- "${paths[@]}"
}

# Prints the files of the tree $1 that have been changed, and are not staged.
list_edited() {
  local path
  GIT_INDEX_FILE=.git/made git read-tree "$1"
  GIT_INDEX_FILE=.git/made git update-index -q --refresh >/dev/null
  GIT_INDEX_FILE=.git/made git diff-files -z --name-only --ignore-submodules --diff-filter=M |
    while IFS= read -r -d '' path; do
      git cat-file -e ":0:$path" || printf 'edited %q\n' "$path"
    done
}

# Prints those of the job's branches, and its stash, that have commits which would be lost.
list_stranded() {
  local id name
  while read -r id name; do
    [ -z "$id" ] ||
      [ -z "$(git rev-list -1 "$id" --not ${head:+"$head"} ${start:+"$start"} --remotes --tags 2>/dev/null)" ] ||
      echo "$id $name"
  done <<<"$tips"
}
