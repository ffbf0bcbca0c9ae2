# Simulates formulas.csv, and writes to formulas.json what rms and survival make of splines and interactions in it.
# Run it in this folder: Rscript formulas.R

suppressMessages({library(survival); library(rms)})

set.seed(16)
n <- 300
d <- data.frame(
  age = round(rnorm(n, 60, 10), 2),
  marker = round(rlnorm(n), 3),
  stage = sample(c("I", "II", "III"), n, replace = TRUE),
  smoker = rbinom(n, 1, 0.4),
  centre = sample(c("north", "south"), n, replace = TRUE),
  weight = round(runif(n, 0.5, 3), 1)
)
risk <- with(d, 0.003 * (age - 60)^2 + log(marker) * (0.2 + 0.4 * (stage == "III")) + 0.4 * smoker)
ends <- cbind(runif(n, 2, 14), rexp(n, 0.12 * exp(risk)), rexp(n, 0.05))
d$time <- ceiling(10 * apply(ends, 1, min)) / 10
d$status <- apply(ends, 1, which.min) - 1
d$entry <- floor(10 * d$time * runif(n) * rbinom(n, 1, 0.5)) / 10
write.csv(d, "formulas.csv", row.names = FALSE)
d$event <- d$status == 1

tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13)
fit <- cph(Surv(time, event) ~ rcs(age, 4) + stage * log(marker) + smoker, d, eps = 1e-12, tol = 1e-13)
tests <- anova(fit)
usual <- list(age = median(d$age), marker = median(d$marker), stage = "I", smoker = 0)
ratio <- function(fit, name, high, low) {
  at <- function(value) modifyList(usual, setNames(list(value), name))[fit$Design$name[fit$Design$assume != "interaction"]]
  unname(exp(unlist(contrast(fit, at(high), at(low))[c("Contrast", "Lower", "Upper")])))
}
quartiles <- function(fit, name) ratio(fit, name, unname(quantile(d[[name]], 0.75)), unname(quantile(d[[name]], 0.25)))

knots <- rcspline.eval(d$age, nk = 4, knots.only = TRUE)
spline <- function(x) splines::ns(x, knots = knots[2:3], Boundary.knots = knots[c(1, 4)])
same <- coxph(Surv(time, event) ~ spline(age) + log(marker) + smoker, d, control = tight)
zph <- cox.zph(same)
lines <- coxph(Surv(time, event) ~ age + smoker + strata(centre), d, control = tight)
everything <- coxph(Surv(entry, time, event) ~ spline(age) + smoker * sqrt(marker) + strata(centre), d, weights = weight, control = tight)
alone <- coxph(Surv(entry, time, event) ~ smoker + strata(centre), d, weights = weight, control = tight)
likelihood <- function(f) coxph(f, d, control = tight)$loglik[2]

jsonlite::write_json(list(
  made_with = sapply(c("survival", "rms"), function(p) as.character(packageVersion(p)), simplify = FALSE),
  coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), loglik = fit$loglik[2],
  anova = data.frame(test = rownames(tests), chi_square = tests[, 1], df = tests[, 2], row.names = NULL),
  adjusted = list(age = quartiles(fit, "age"), marker = quartiles(fit, "marker"), stage = ratio(fit, "stage", "III", "I")),
  univariable_age = quartiles(cph(Surv(time, event) ~ rcs(age, 4), d, eps = 1e-12, tol = 1e-13), "age"),
  zph = unname(zph$table[, "chisq"]),
  schoenfeld = unname(apply(cox.zph(lines)$y, 2, sort)),
  everything = list(loglik = everything$loglik[2], spline_test = drop(coef(everything)[1:3] %*% solve(vcov(everything)[1:3, 1:3], coef(everything)[1:3])),
                    univariable_smoker = unname(summary(alone)$conf.int[, c(1, 3, 4)])),
  likelihoods = list(
    "stage + stage:age" = likelihood(Surv(time, event) ~ stage + stage:age),
    "(age + stage + smoker)^2 - age:smoker" = likelihood(Surv(time, event) ~ (age + stage + smoker)^2 - age:smoker),
    "age + age^2 + I(1 / marker) + log2(pmin(marker, 3) + 1)" = likelihood(Surv(time, event) ~ age + I(age^2) + I(1 / marker) + log2(pmin(marker, 3) + 1)),
    "rcs(log(marker), 3) * smoker" = likelihood(Surv(time, event) ~ rcs(log(marker), 3) * smoker),
    "rcs(marker, 7)" = likelihood(Surv(time, event) ~ rcs(marker, 7))
  )
), "formulas.json", auto_unbox = TRUE, digits = 10)
