# Simulates landmarks.csv, a table of visits with two models' predicted risks, and writes riskRegression's scores of them
# to landmarks.json. Needs survival, riskRegression and jsonlite. Run it in this folder.

suppressMessages({library(survival); library(riskRegression); library(prodlim)})

set.seed(15)
LANDMARK <- 2
WINDOWS <- c(1.5, 4) # events, censorings and visits all fall on the landmark and on the ends of the windows
n <- 90
x <- rnorm(n)
ends <- cbind(runif(n, 1, 14), rexp(n, 0.15 * exp(0.8 * x)), rexp(n, 0.06))
patients <- data.frame(id = seq_len(n), x, time = ceiling(2 * apply(ends, 1, min)) / 2, status = apply(ends, 1, which.min) - 1)
d <- subset(merge(patients, data.frame(visit = 0:3)), visit < time)
d <- d[runif(nrow(d)) < 0.7, ] # so some patients' first visit is after the landmark
d <- d[order(d$id, d$visit), ]
for (t in WINDOWS) for (model in c("F", "cox_F"))
  d[[sprintf("landmark_%g_%s_%g", LANDMARK, model, t)]] <- round(plogis(-2 + 0.4 * t + 0.6 * d$x + rnorm(nrow(d), 0, 0.5)), 2)
write.csv(d[names(d) != "x"], "landmarks.csv", row.names = FALSE)

at_risk <- subset(d, visit <= LANDMARK & time > LANDMARK)
at_risk <- transform(at_risk[!duplicated(at_risk$id, fromLast = TRUE), ], time = time - LANDMARK)

scores <- function(d) {
  risks <- function(model) as.matrix(d[sprintf("landmark_%g_%s_%g", LANDMARK, model, WINDOWS)])
  found <- Score(list(network = risks("F"), cox = risks("cox_F")), Hist(time, status) ~ 1, d, times = WINDOWS, cause = 1)
  of <- function(metric, name) found[[metric]]$score[found[[metric]]$score$model == name, ][[metric]]
  paired <- found$AUC$contrasts
  observed <- summary(survfit(Surv(time, factor(status)) ~ 1, d), WINDOWS)$pstate[, 2]
  list(auc = of("AUC", "network"), cox_auc = of("AUC", "cox"), auc_difference = -paired$delta.AUC, auc_difference_se = paired$se,
       brier = of("Brier", "network"), cox_brier = of("Brier", "cox"), brier_km = of("Brier", "Null model"),
       observed_expected = unname(observed / colMeans(risks("F"))))
}

values <- list(at_risk = nrow(at_risk), one_cause = scores(transform(at_risk, status = 1 * (status == 1))), competing = scores(at_risk))
jsonlite::write_json(values, "landmarks.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
