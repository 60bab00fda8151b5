# shellcheck shell=bash
# Runs the jobs that the host names on the second serial port, and answers with their statuses.
grep -qw manaq_lab_guest /proc/cmdline || exit 1

exec 3<>/dev/ttyS1
stty raw -echo <&3
echo 'boot 0' >&3
while read -r job <&3; do
  {
    # shellcheck disable=SC1090  # The host writes it.
    (source "/jobs/$job.sh") </dev/null &>"/jobs/$job.log" 3>&-
    echo "$job $?" >&3
  } &
done
