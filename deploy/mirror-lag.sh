#!/usr/bin/env bash
# Lists the partitions with committed records that MirrorMaker 2 has not copied yet.
# It only reads. See docs/operating/migration.md.
#
#   mirror-lag.sh ALIAS SOURCE TARGET [MARKS]
#
# ALIAS is MirrorMaker's name for the source, and SOURCE and TARGET are broker addresses.
# MARKS is the saved output of `raftwood group describe` for the group at whose offsets the mirror began.
#
# In the environment, TOPICS is a regular expression for the mirrored topics, and SOURCE_CONFIG
# and TARGET_CONFIG name kcat's files of login and TLS settings.
#
# The exit status is 0 if nothing is left to copy, 1 if something is, and 2 if the check failed.
set -Eeuo pipefail
trap 'exit 2' ERR

if [ $# -lt 3 ] || [ $# -gt 4 ]; then
  echo "usage: $0 ALIAS SOURCE TARGET [MARKS]" >&2
  exit 2
fi
progress_topic="mm2-offsets.$1.internal"
source=(kcat -q -b "$2" ${SOURCE_CONFIG:+-F "$SOURCE_CONFIG"})
target=(kcat -q -b "$3" ${TARGET_CONFIG:+-F "$TARGET_CONFIG"})
marks=${4:-/dev/null}

# Prints "TOPIC PARTITION 0" for each partition of the topics that MirrorMaker copies.
partitions() {
  "${source[@]}" -L | awk '
    $1 == "topic" {
      topic = $2; gsub(/"/, "", topic)
      if (topic ~ /^(__|\.)|^mm2.*\.internal$|\.checkpoints\.internal$|\.replica$/) next
      if (ENVIRON["TOPICS"] != "" && topic !~ "^(" ENVIRON["TOPICS"] ")$") next
      if ($4 == 0) { print "cannot read" $0 > "/dev/stderr"; exit 2 }
      for (p = 0; p < $4; p++) print topic, p, 0
    }'
}

# Prints "TOPIC PARTITION NEXT" for each offset that MirrorMaker has stored, oldest first.
progress() {
  local topics
  topics=$("${target[@]}" -L)
  [[ $topics == *"topic \"$progress_topic\""* ]] || return 0
  "${target[@]}" -C -e -t "$progress_topic" -o beginning -f '%k %s\n' | awk '
    function field(name, text) {
      if (!match($0, "\"" name "\":[^,}]*")) return ""
      text = substr($0, RSTART, RLENGTH); sub(/.*:/, "", text); gsub(/"/, "", text)
      return text
    }
    /^\["MirrorSourceConnector"/ {
      printf "%s %s %.0f\n", field("topic"), field("partition"), field("offset") == "" ? 0 : field("offset") + 1
    }'
}

# Prints "TOPIC [PARTITION] offset END" for each partition, as a consumer of one isolation level sees it.
# kcat would warn that it ignores the level here, but it does send it.
ends() {
  # shellcheck disable=SC2046 # topic names have no spaces
  "${source[@]}" -Q -X log_level=3 -X "isolation.level=$1" $(awk '{ print "-t", $1 ":" $2 ":-1" }' <<<"$all") | sort
}

all=$(partitions)
if [ -z "$all" ]; then
  echo "the source has no topic to mirror" >&2
  exit 2
fi
begun=$(awk '$2 ~ /^[0-9]+$/ && $3 ~ /^[0-9]+$/ { print $1, $2, $3 }' "$marks")
copied=$(progress)
stable=$(ends read_committed)
written=$(ends read_uncommitted)

# Each line is "TOPIC PARTITION NEXT STABLE WRITTEN". A later source of NEXT replaces an earlier one.
table=$(printf '%s\n' "$all" "$begun" "$copied" = "$stable" = "$written" | tr -d '[]' | awk '
  $1 == "=" { part++; next }
  NF { value[part + 0, $1 " " $2] = $NF; if (part == 2) found[$1 " " $2] }
  END { for (p in found) print p, value[0, p], value[1, p], value[2, p] }' | sort)
if [ "$(wc -l <<<"$table")" != "$(wc -l <<<"$all")" ]; then
  echo "the source did not give the end of every partition" >&2
  exit 2
fi

status=0
while read -r topic partition next stable_end end; do
  if [ "$stable_end" != "$end" ]; then
    echo "$topic $partition: a transaction is open, or a producer still writes"
    status=1
  elif [ "$next" != "$end" ]; then
    # What is left may be only markers and aborted records, which are never copied.
    first=$("${source[@]}" -C -e -c 1 -t "$topic" -p "$partition" -o "$next" -f '%o' \
      -X isolation.level=read_committed -X auto.offset.reset=earliest -X fetch.wait.max.ms=10)
    if [ -n "$first" ]; then
      echo "$topic $partition: not copied from offset $first to $end"
      status=1
    fi
  fi
done <<<"$table"
[ $status != 0 ] || echo "caught up"
exit $status
