cat > job.sub <<'EOF'
executable = /bin/sleep
arguments = 300
hold = true
queue 2
EOF
A=$(condor_submit -terse job.sub | cut -d. -f1)
condor_q $A -af ClusterId ProcId JobStatus
condor_release $A.0
wait_for 'condor_q $A.0 -af JobStatus | grep 2'
condor_rm $A
