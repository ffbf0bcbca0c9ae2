# Writes intervals.json: R's 95% intervals for the survival of the first rows of fits.csv, as [rows, times].
# Run it in this folder: Rscript intervals.R

suppressMessages({library(survival); library(jsonlite)})

cohort <- transform(read.csv("fits.csv"), event = status > 0)
new <- cohort[1:4, ]
TIMES <- c(2, 4, 7)

cox <- function(formula, ties = "efron", ...) {
  fit <- coxph(formula, cohort, ties = ties, control = coxph.control(eps = 1e-11, toler.chol = 1e-13), model = TRUE)
  curves <- lapply(seq_len(nrow(new)), function(row) {
    summary(survfit(fit, new[row, ], conf.type = "log-log", ...), times = TIMES)
  })
  list(lower = t(sapply(curves, `[[`, "lower")), upper = t(sapply(curves, `[[`, "upper")))
}

# The delta method on log H = (log t - x'b) / scale.
parametric <- function(dist) {
  fit <- survreg(Surv(time, event) ~ age + marker + centre, cohort, dist = dist, control = list(rel.tolerance = 1e-13))
  x <- model.matrix(fit)[1:4, ]
  bound <- function(side) sapply(TIMES, function(time) {
    log_hazard <- drop(log(time) - x %*% coef(fit)) / fit$scale
    gradient <- cbind(x / fit$scale, if (dist == "weibull") log_hazard)
    exp(-exp(log_hazard + side * qnorm(0.975) * sqrt(rowSums(gradient %*% vcov(fit) * gradient))))
  })
  list(lower = unname(bound(1)), upper = unname(bound(-1)))
}

write_json(
  list(
    efron = cox(Surv(time, event) ~ age + marker + centre),
    breslow = cox(Surv(time, event) ~ age + marker + centre, "breslow"),
    strata = cox(Surv(time, event) ~ age * marker + strata(centre)),
    entry = cox(Surv(entry, time, event) ~ age + marker + centre, start.time = 1.1),
    weibull = parametric("weibull"),
    exponential = parametric("exponential")
  ),
  "intervals.json", digits = 10
)
