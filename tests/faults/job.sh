# job.sh TENTHS EXIT_CODE meek|stubborn [SALT]
# Writes down that it is alive ten times a second, so that even one which is killed leaves the span of its life.
note() { echo "$JOBTRAIL_JOB_ID $JOBTRAIL_ATTEMPT $JOBTRAIL_NODE $$ ${EPOCHREALTIME/[.,]/} $1" >> trace; }

# It must have its own environment and none of the worker's, whose clock would falsify these notes.
if [ "$SALT" != "$4" ] || [ "$FAKETIME_TIMESTAMP_FILE" ]; then note wrong-environment; exit 2; fi
if [ "$3" = stubborn ]; then trap '' TERM; else trap 'note stopped; exit 143' TERM; fi
note start
# On each of its other nodes it leaves a task, which only the end of that node's share ends.
if [ "$JOBTRAIL_NODES" != "$JOBTRAIL_NODE" ] && [ -z "$SLURM_PROCID" ]; then
    shims/srun --relative 1 --input none bash "$0" 6000 0 "$3" "$4" 2>> srun.log &
fi
for ((tenth = 0; tenth < $1; tenth++)); do
    read -rt 0.1 <> silence  # an empty FIFO, which spares a process for each sleep
    note alive
done
note "exit=$2"
exit "$2"
