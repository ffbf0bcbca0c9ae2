# Writes the first 60 rows of ../cases/clean.csv as R and SAS users save them. Run it in this folder; it needs haven.
library(haven)
cohort <- read.csv("../cases/clean.csv")[1:60, ]
cohort$start <- as.Date("2010-01-01") + 0:59
cohort$end <- cohort$start + cohort$time
cohort$time <- cohort$end - cohort$start
cohort$age[2] <- NA
suppressWarnings(write_sas(cohort[-1], "cohort.sas7bdat"))
cohort$stage <- factor(cohort$stage, c("III", "I", "II"))
cohort$event <- cohort$event == 1
cohort$grade <- labelled_spss(rep(c(1, 2, 3, 9), 15), c(low = 1, middle = 2, high = 3, unknown = 9), na_values = 9)
saveRDS(tibble::as_tibble(cohort), "cohort.rds")

classes <- data.frame(id = 1:3)
classes$left <- survival::Surv(c(5, 6, 7), c(1, 0, 1), type = "left")
classes$states <- survival::Surv(c(5, 6, 7), factor(c("none", "pcm", "death"), c("none", "pcm", "death")))
classes$lt <- strptime(c("2012-03-01 10:30", NA, "2012-12-31 00:00"), "%Y-%m-%d %H:%M", tz = "Asia/Tokyo")
saveRDS(classes, "classes.rds")
