library(batchtools)

registry <- makeRegistry("registry", seed = 1)
registry$cluster.functions <- makeClusterFunctionsSlurm("slurm-simple", scheduler.latency = 0, fs.latency = 0)
resources <- list(walltime = 300, memory = 512, ncpus = 1)

work <- function(number) {
  if (number == 3) Sys.sleep(300)
  set.seed(as.integer(Sys.getenv("SLURM_JOB_ID")))
  number^2
}
ids <- batchMap(work, 1:3)
submitJobs(data.frame(job.id = 1:2, chunk = 1), c(resources, chunks.as.arrayjobs = TRUE))
submitJobs(3, resources)

finished <- waitForJobs(1:2, sleep = 0.1)
listed <- findOnSystem()$job.id
killed <- killJobs(3)$killed
cat("\n", finished, unlist(reduceResultsList(1:2)), 3 %in% listed, killed, "\n")
