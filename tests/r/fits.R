# Simulates fits.csv, which has competing risks, delayed entry, weights and ties, and writes R's fits to fits.json.
# Run it in this folder: Rscript fits.R

suppressMessages({library(survival); library(riskRegression); library(prodlim)})

set.seed(314)
n <- 300
TIMES <- c(2, 4, 7)
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-13)

cohort <- data.frame(
  age = round(rnorm(n, 60, 10)),
  marker = round(rnorm(n), 2),
  centre = sample(c("north", "south"), n, replace = TRUE),
  weight = round(runif(n, 0.4, 3), 1)
)
latent <- with(cohort, cbind(
  runif(n, 1, 16),
  12 * rexp(n) / exp(0.6 * marker + 0.3 * (centre == "south")),
  14 * (rexp(n) / exp(0.05 * (age - 60) - 0.3 * marker))^0.7,
  30 * rexp(n)
))
cohort$time <- ceiling(4 * apply(latent, 1, min)) / 4
cohort$status <- apply(latent, 1, which.min) - 1
cohort$entry <- floor(4 * cohort$time * runif(n) * rbinom(n, 1, 0.6)) / 4
cohort$patient <- (seq_len(n) - 1) %/% 3 # for the fit whose patients have several events
write.csv(cohort, "fits.csv", row.names = FALSE)

cox <- function(formula, ties, ...) {
  fit <- do.call(coxph, list(formula, cohort, ties = ties, control = tight, model = TRUE, ...))
  curve <- summary(survfit(fit, cohort[1, ]), TIMES)$surv
  list(coef = unname(coef(fit)), se = sqrt(unname(diag(vcov(fit)))), loglik = fit$loglik[2], survival = curve)
}

by_ties <- function(ties) {
  late <- Surv(entry, time, status == 1) ~ age + marker
  list(
    entry = cox(late, ties),
    entry_strata = cox(update(late, . ~ . + strata(centre)), ties),
    recurrent = cox(late, ties, cluster = cohort$patient),
    weight = cox(Surv(time, status == 1) ~ age + marker, ties, weights = cohort$weight, robust = TRUE),
    entry_weight = cox(late, ties, weights = cohort$weight, cluster = seq_len(n)),
    causes = lapply(1:3, function(cause) cox(Surv(time, status == cause) ~ age + marker, ties))
  )
}

incidence <- function(formula) {
  fit <- CSC(formula, cohort, ties = "breslow", control = tight)
  lapply(1:3, function(cause) unname(predict(fit, cohort[1:5, ], TIMES, cause = cause, product.limit = TRUE)$absRisk))
}

fine_gray <- function(cause) {
  x <- as.matrix(cohort[c("age", "marker")])
  fit <- cmprsk::crr(cohort$time, cohort$status, x, failcode = cause, gtol = 1e-12, maxiter = 100)
  curves <- predict(fit, x[1:5, ])
  list(
    coef = unname(fit$coef), se = sqrt(diag(fit$var)), loglik = fit$loglik,
    incidence = t(curves[findInterval(TIMES, curves[, 1]), -1])
  )
}

poisson <- glm(status == 1 ~ age + marker + offset(log(time - entry)), poisson, cohort, weights = weight,
               control = list(epsilon = 1e-13))
weibull <- survreg(Surv(time, status == 1) ~ age + marker, cohort, weights = weight,
                   control = survreg.control(rel.tolerance = 1e-13))

jsonlite::write_json(list(
  times = TIMES,
  efron = by_ties("efron"),
  breslow = by_ties("breslow"),
  incidence = incidence(Hist(time, status) ~ age + marker),
  incidence_strata = incidence(Hist(time, status) ~ age + marker + strata(centre)),
  fine_gray = lapply(1:3, fine_gray),
  exponential_entry_weight = unname(coef(poisson)[-1]),
  weibull_weight = list(coef = unname(-coef(weibull)[-1] / weibull$scale), loglik = weibull$loglik[2])
), "fits.json", auto_unbox = TRUE, digits = 12)
